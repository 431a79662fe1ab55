"""Sends its argument in one message and in fragments, offering compression, and prints the echoes."""

import asyncio
import os
import sys

import websockets


async def call(text):
    headers = {"authorization": "Bearer " + os.environ["EXAMPLE_KEY"]}
    async with websockets.connect("wss://api.example.com:8443/", extra_headers=headers) as socket:
        for _ in range(3):
            await socket.recv()
        for message in f"a {text} b", [text[:9], text[9:]], b"\xff" + text.encode():
            await socket.send(message)
            print(await socket.recv())


asyncio.run(call(sys.argv[1]))
