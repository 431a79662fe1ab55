"""Both ends of a conversation with a model. The provider answers with the time at which a request's first byte came."""

import base64
import json
import os
import random
import socket
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import count
from pathlib import Path

import streams

HOST = "api.anthropic.com"
MB = 1_000_000
TURNS = 3
# A file that a tool has read, and a screenshot. With one of those in so many results, a fifth of a body is images.
RESULT_CHARS, IMAGE_BYTES, RESULTS_TO_AN_IMAGE = 6000, 150_000, 110


def answer(context: ssl.SSLContext, client: socket.socket) -> None:
    room = bytearray(1 << 20)
    try:
        with context.wrap_socket(client, server_side=True) as connection, connection.makefile("rb") as request:
            while request.peek():
                reply = b"%d\n" % time.time_ns()
                lines = [line.lower() for line in iter(request.readline, b"\r\n")]
                left = next(int(line.split(b":")[1]) for line in lines if line.startswith(b"content-length:"))
                while left and (read := request.readinto(memoryview(room)[:left])):
                    left -= read
                connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(reply), reply))
    except OSError:
        pass


def serve(address: str, folder: str) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{folder}/leaf.pem", f"{folder}/leaf.key")
    with socket.create_server((address, 443)) as server:
        while True:
            threading.Thread(target=answer, args=(context, server.accept()[0])).start()


@cache
def listings() -> list[str]:
    """Files as a tool shows them, with a number before each line."""
    source = Path("source.txt").read_text(encoding="utf-8")
    parts = (source[start : start + RESULT_CHARS].splitlines() for start in range(0, len(source), RESULT_CHARS))
    return ["".join(f"{at:6}\t{line}\n" for at, line in enumerate(lines, 1)) for lines in parts]


def exchange(number: int, dice: random.Random) -> bytes:
    """Two messages: the model thinks and calls a tool, and the tool answers."""
    call = f"toolu_01{dice.randbytes(11).hex()}"
    result: object = listings()[number % len(listings())]
    if number % RESULTS_TO_AN_IMAGE == 0:
        image = base64.b64encode(dice.randbytes(IMAGE_BYTES)).decode()
        result = [{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": image}}]
    signature = base64.b64encode(dice.randbytes(300)).decode()
    asked = [
        {"type": "thinking", "thinking": "The caller may be in the next file, so I will read that.", "signature": signature},
        {"type": "tool_use", "id": call, "name": "Read", "input": {"file_path": f"/home/user/app/src/part_{number}.rs"}},
    ]
    answered = [{"type": "tool_result", "tool_use_id": call, "content": result}]
    messages = [{"role": "assistant", "content": asked}, {"role": "user", "content": answered}]
    return json.dumps(messages, separators=(",", ":"), ensure_ascii=False)[1:-1].encode()


def bodies(megabytes: int, turns: int) -> list[bytes]:
    """The first has that size, and each of the others has one exchange more than the last."""
    dice = random.Random(1)
    coming = (exchange(number, dice) for number in count())
    messages, size = list[bytes](), 0
    while size < megabytes * MB:
        messages.append(next(coming))
        size += len(messages[-1])
    tools = b'[{"name":"Read","description":"Reads a file.","input_schema":{"type":"object"}}]'
    found = []
    for _ in range(turns):
        found.append(b'{"model":"m","messages":[%s],"tools":%s,"stream":true}' % (b",".join(messages), tools))
        messages.append(next(coming))
    return found


class Agent:
    """A connection to the provider that has carried a first request."""

    def __init__(self) -> None:
        plain = socket.create_connection((HOST, 443), timeout=60)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection = ssl.create_default_context().wrap_socket(plain, server_hostname=HOST)
        self.replies = self.connection.makefile("rb")
        self.send(b"{}")

    def send(self, body: bytes, coding: str = "identity") -> float:
        """Returns the milliseconds from the first byte's leaving to its arrival."""
        head = f"POST /v1/messages HTTP/1.1\r\nHost: {HOST}\r\nX-Api-Key: {os.environ['ANTHROPIC_API_KEY']}\r\n"
        head += f"Content-Type: application/json\r\nContent-Encoding: {coding}\r\nContent-Length: {len(body)}\r\n\r\n"
        started = time.time_ns()
        self.connection.sendall(head.encode())
        self.connection.sendall(body)
        status, *_ = iter(self.replies.readline, b"\r\n")
        if b" 200 " not in status:
            raise RuntimeError(f"a turn failed: {status!r}")
        return (int(self.replies.readline()) - started) / 1e6


def delays(megabytes: int, coding: str, has_key: bool) -> list[float]:
    turns = bodies(megabytes, TURNS)
    if has_key:
        key = b"AKIA" + base64.b32encode(random.Random(1).randbytes(10))
        turns = [body.replace(b"Reads a file.", key) for body in turns]
    if coding == "zstd":
        turns = [subprocess.run(["zstd", "-3"], input=body, capture_output=True, check=True).stdout for body in turns]
    agent = Agent()
    return [agent.send(body, coding) for body in turns]


def longest_wait(megabytes: int, at_once: int, events: str) -> float:
    """The longest that an event takes, in milliseconds, while agents send one turn after another."""
    (body,), agents = bodies(megabytes, 1), [Agent() for _ in range(at_once)]
    with ThreadPoolExecutor(1 + at_once) as pool:
        stream = streams.open_stream(ssl.create_default_context(), events, "/events/many")
        waits = pool.submit(streams.delays, stream, streams.EVENTS)
        while not waits.done():
            list(pool.map(lambda agent: agent.send(body), agents))
        return max(waits.result()) / 1e6


def crowd(megabytes: int, at_once: int) -> None:
    """Sends turns at once, says so, and stays until its input ends."""
    agents = [Agent() for _ in range(at_once)]
    with ThreadPoolExecutor(at_once) as pool:
        for body in bodies(megabytes, TURNS):
            list(pool.map(Agent.send, agents, [body] * at_once))
    print("sent", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["serve", address, folder]:
            serve(address, folder)
        case ["delays", megabytes, coding, content]:
            print(*delays(int(megabytes), coding, content == "key"))
        case ["wait", megabytes, at_once, events]:
            print(longest_wait(int(megabytes), int(at_once), events))
        case ["crowd", megabytes, at_once]:
            crowd(int(megabytes), int(at_once))
        case _:
            sys.exit("usage: serve ADDRESS FOLDER | delays MB CODING clean|key | wait MB COUNT HOST | crowd MB COUNT")
