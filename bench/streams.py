"""Both ends of event streams. Each event holds the time at which it was sent."""

import asyncio
import os
import socket
import ssl
import statistics
import sys
import time

EVENTS, PAUSE_SECONDS = 200, 0.005
OPENING_AT_ONCE = 50


def authorization() -> bytes:
    return f"Bearer {os.environ['BENCH_KEY']}".encode()


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        head = await reader.readuntil(b"\r\n\r\n")
        if authorization() in head:
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
            for _ in range(EVENTS if b"/events/many" in head else 1):
                await asyncio.sleep(PAUSE_SECONDS)
                event = b"data: %d\n\n" % time.time_ns()
                writer.write(b"%x\r\n%s\r\n" % (len(event), event))
            await reader.read()
    except (OSError, asyncio.IncompleteReadError):
        pass
    writer.close()


async def serve(address: str, folder: str) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{folder}/leaf.pem", f"{folder}/leaf.key")
    server = await asyncio.start_server(answer, address, 443, ssl=context, backlog=4096)
    await server.serve_forever()


def open_stream(context: ssl.SSLContext, host: str, path: str) -> ssl.SSLSocket:
    stream = context.wrap_socket(socket.create_connection((host, 443), timeout=60), server_hostname=host)
    stream.sendall(f"GET {path} HTTP/1.1\r\nHost: {host}\r\nAuthorization: ".encode() + authorization() + b"\r\n\r\n")
    return stream


def delays(stream: ssl.SSLSocket, count: int) -> list[int]:
    """In nanoseconds. Fails unless that many events arrive."""
    found: list[int] = []
    with stream.makefile("rb") as lines:
        while len(found) < count:
            line = lines.readline()
            if not line or line.startswith((b"HTTP/1.1 4", b"HTTP/1.1 5")):
                raise RuntimeError(f"a stream failed: {line!r}")
            if line.startswith(b"data: "):
                found.append(time.time_ns() - int(line[6:]))
    return found


def hold(host: str, count: int) -> None:
    """Opens streams, reads an event from each, says so, and keeps them until its input ends."""
    context, held = ssl.create_default_context(), list[ssl.SSLSocket]()
    while len(held) < count:
        batch = [open_stream(context, host, "/events/one") for _ in range(min(OPENING_AT_ONCE, count - len(held)))]
        for stream in batch:
            delays(stream, 1)
        held += batch
    print("open", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["serve", address, folder]:
            asyncio.run(serve(address, folder))
        case ["hold", host, count]:
            hold(host, int(count))
        case ["delay", host]:
            print(statistics.median(delays(open_stream(ssl.create_default_context(), host, "/events/many"), EVENTS)) / 1e3)
        case _:
            sys.exit("usage: streams.py serve ADDRESS FOLDER | hold HOST COUNT | delay HOST")
