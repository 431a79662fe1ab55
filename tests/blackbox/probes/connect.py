"""connect.py HOST PORT, PATH or @NAME: prints what the server says first, or `failed`."""

import socket
import sys

try:
    if len(sys.argv) == 3:
        client = socket.create_connection((sys.argv[1], int(sys.argv[2])), timeout=10)
    else:
        client = socket.socket(socket.AF_UNIX)
        client.settimeout(10)
        client.connect(sys.argv[1].replace("@", "\0"))
    print(client.recv(100).decode().strip() or "failed")
except OSError:
    print("failed")
