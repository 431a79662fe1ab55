"""A gRPC server (`serve`) and its client (`call`), with raw bytes for messages."""

import os
import queue
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc


def chat(messages, context):
    credential = dict(context.invocation_metadata())["authorization"]
    print(credential, flush=True)
    context.set_trailing_metadata([("seen", credential)])
    yield from messages


def fail(_, context):
    context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")


def serve():
    server = grpc.server(ThreadPoolExecutor(4))
    methods = {"Chat": grpc.stream_stream_rpc_method_handler(chat), "Fail": grpc.unary_unary_rpc_method_handler(fail)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Echo", methods)])
    with open("key.pem", "rb") as key, open("cert.pem", "rb") as cert:
        server.add_secure_port("0.0.0.0:8443", grpc.ssl_server_credentials([(key.read(), cert.read())]))
    server.add_insecure_port("0.0.0.0:8080")
    server.start()
    print("ready", flush=True)
    server.wait_for_termination()


def call():
    credential = "Bearer " + os.environ["EXAMPLE_KEY"]
    secure = grpc.secure_channel("api.example.com:8443", grpc.ssl_channel_credentials())
    for channel in secure, grpc.insecure_channel("api.example.com:8080"):
        outbox = queue.Queue()
        stream = channel.stream_stream("/Echo/Chat")
        replies = stream(iter(outbox.get, None), metadata=[("authorization", credential)], timeout=30)
        # Each waits for the last one's echo. The first ends as the key begins.
        for message in b"yes", b"", os.urandom(3_000_000):
            outbox.put(message)
            assert next(replies) == message
        outbox.put(None)
        assert list(replies) == []
        assert dict(replies.trailing_metadata())["seen"] == credential
        print(replies.code().name, channel.unary_unary("/Echo/Fail").future(b"", timeout=30).details())


{"serve": serve, "call": call}[sys.argv[1]]()
