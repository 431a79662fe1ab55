"""Answers each path with fixed bytes and hangs up: plain on port 8080, and on 8443 TLS with no closing message."""

import socket
import ssl
import threading

OK = b"HTTP/1.1 200 OK\r\n"
REPLIES = {
    "/length": OK + b"Content-Length: 9\r\n\r\n123",
    "/chunks": OK + b"Transfer-Encoding: chunked\r\n\r\n3\r\n123\r\n",
    "/unframed": OK + b"\r\n123",
    "/events": OK + b"Content-Type: text/event-stream\r\n\r\n123",
    "/whole": OK + b"Content-Length: 3\r\n\r\n123",
    "/early": b"HTTP/1.1 413 Too Large\r\nContent-Length: 3\r\nConnection: close\r\n\r\nbig",
    "/silent": b"",
    "/greeting": b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n\x81\x03yes",
}


def answer(client):
    # Otherwise the reset that an unread upload causes could discard the reply unsent.
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with client, client.makefile("rb") as lines:
        path = lines.readline().split()[1].decode()
        while lines.readline().strip():
            pass
        client.sendall(REPLIES[path])


def accept(listener):
    while True:
        threading.Thread(target=answer, args=listener.accept()[:1]).start()


tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("cert.pem", "key.pem")
plain, secure = socket.create_server(("", 8080)), socket.create_server(("", 8443))
for listener in plain, tls.wrap_socket(secure, server_side=True, do_handshake_on_connect=False):
    threading.Thread(target=accept, args=[listener]).start()
print("ready", flush=True)
