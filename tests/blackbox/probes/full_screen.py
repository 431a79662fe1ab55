"""Takes the terminal as an editor does, fetches the URL given, and waits for a key."""

import os
import subprocess
import sys
import tty

tty.setraw(0)
os.write(1, b"\x1b[?1049h\x1b[?25l\x1b[?1000h\x1b[H")
reply = subprocess.run(["curl", "-so", "/dev/null", "-w", "%{http_code}", sys.argv[1]], capture_output=True, check=False)
os.write(1, b"status " + reply.stdout)
os.read(0, 1)
os.write(1, b"\x1b[?1000l\x1b[?25h\x1b[?1049l")
