"""raw_client.py HOST PORT: sends its input, closes the sending side, and prints the answer."""

import socket
import sys

with socket.create_connection((sys.argv[1], int(sys.argv[2])), 30) as server:
    server.sendall(sys.stdin.buffer.read())
    server.shutdown(socket.SHUT_WR)
    print(server.makefile("rb").read().decode(errors="replace"), end="")
