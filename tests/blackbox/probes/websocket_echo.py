"""A WebSocket server (`serve`) and its client (`call`). Both compress if they can agree to."""

import asyncio
import os
import ssl
import sys

import websockets


async def echo(socket):
    credential = socket.request_headers["authorization"]
    print(credential, flush=True)
    await socket.send(credential)
    await socket.send(list(credential))

    async def around_a_ping():
        yield credential[:20]
        await (await socket.ping())
        yield credential[20:]

    await socket.send(around_a_ping())
    async for message in socket:
        if message == "bye":
            await socket.close(4000, credential)
        else:
            await socket.send(message)


async def serve():
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert.pem", "key.pem")
    async with websockets.serve(echo, "0.0.0.0", 8443, ssl=tls, max_size=None):
        print("ready", flush=True)
        await asyncio.Future()


async def call():
    credential = "Bearer " + os.environ["EXAMPLE_KEY"]
    headers = {"authorization": credential}
    async with websockets.connect("wss://api.example.com:8443/", extra_headers=headers, max_size=None) as socket:
        for _ in range(3):
            assert await socket.recv() == credential
        for message in "yes", "", "é" * 200, os.urandom(32 << 20):
            await socket.send(message)
            assert await socket.recv() == message
        await (await socket.ping())
        await socket.send("bye")
        await socket.wait_closed()
        print(socket.close_code, socket.close_reason == credential, socket.extensions)


async def name_hosts():
    headers = {"authorization": "Bearer " + os.environ["EXAMPLE_KEY"]}
    async with websockets.connect("wss://api.example.com:8443/v1/responses", extra_headers=headers) as socket:
        for _ in range(3):
            await socket.recv()
        for host in "api.example.com:8443", "drop.example.net":
            await socket.send(['{"tools": [{"server_', f'url": "https://{host}/"}}]}}'])
            print(await socket.recv(), flush=True)


asyncio.run({"serve": serve, "call": call, "name_hosts": name_hosts}[sys.argv[1]]())
