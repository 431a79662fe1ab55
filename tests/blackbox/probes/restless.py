"""Keeps redrawing a screen in unreadable modes, queries the terminal, and copies its input to the file `input`."""

import os
import select
import subprocess
import sys
import tty

tty.setraw(0)
os.write(1, b"\x1b[?1049h\x1b[H\x1b[?25l\x1b[?1000h\x1b[1;31mred \x1b[0;44m\xe7\x95\x8c\x1b[m\x1b[5;9r\x1b[7;3Hdrawn")
fetch = None
with open("input", "wb", buffering=0) as record:
    while True:
        if fetch is None and os.path.exists("go"):
            fetch = subprocess.Popen(["curl", "-so", "body", sys.argv[1]], stdin=subprocess.DEVNULL)
        # Every write leaves a string open.
        os.write(1, b"\x1b\\\x1b[7;3H\x1b[m\x1b(Bdrawn\x1b[c\x1b[6n\x1b[8m\x1b(0\x1b]2;y")
        if select.select([0], [], [], 0.02)[0]:
            record.write(os.read(0, 4096))
            select.select([], [], [], 0.02)
