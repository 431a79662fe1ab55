"""A server that checks each request with botocore's signer and the real key, and logs the verdict."""

import hashlib
import os
import re
import ssl
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

REAL = Credentials(os.environ["ID"], os.environ["SECRET"], os.environ.get("TOKEN"))


def dechunk(read_line, read):
    data = b""
    while size := int(read_line(), 16):
        data += read(size)
        read_line()
    while read_line().strip():
        pass
    return data


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def is_signed(self, body):
        pattern = r"AWS4-HMAC-SHA256 Credential=(\w+)/\d+/(.+)/(.+)/aws4_request, SignedHeaders=(.+), Signature=(.+)"
        key_id, region, service, names, signature = re.fullmatch(pattern, self.headers["authorization"]).groups()
        headers = {name: self.headers[name] for name in names.split(";")}
        request = AWSRequest(self.command, f"https://{self.headers['host']}{self.path}", headers, body)
        request.context["timestamp"] = self.headers["x-amz-date"]
        signer = (S3SigV4Auth if service == "s3" else SigV4Auth)(REAL, service, region)
        expected = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
        payload = self.headers.get("x-amz-content-sha256", "UNSIGNED")
        is_whole = "UNSIGNED" in payload or payload == hashlib.sha256(body).hexdigest()
        sent = (key_id, self.headers["x-amz-security-token"], signature)
        return is_whole and sent == (REAL.access_key, REAL.token, expected)

    def answer(self):
        if self.headers["transfer-encoding"]:
            body = dechunk(self.rfile.readline, self.rfile.read)
        else:
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
        is_signed = self.is_signed(body)
        payload = self.headers.get("x-amz-content-sha256", "-")
        kind = "hash" if len(payload) == 64 else payload
        trailer = " trailer" if b"\r\n0\r\nx-amz-checksum-" in body else ""
        print("valid" if is_signed else "INVALID", self.command, self.path, kind + trailer, flush=True)
        reply = b"<R><UploadId>u+1/=</UploadId><GetCallerIdentityResult/></R>"
        self.send_response(200 if is_signed else 403)
        self.send_header("etag", '"e"')
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_PUT = do_POST = answer

    def log_message(self, *_):
        pass


tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("cert.pem", "key.pem")
server = ThreadingHTTPServer(("0.0.0.0", 8443), Handler)
server.socket = tls.wrap_socket(server.socket, server_side=True)
print("ready", flush=True)
server.serve_forever()
