"""Runs a command beside the real fprintd, on the private bus that the environment names.

The first argument is the finger that keeps touching libfprint's virtual reader, or "" for no reader.
"""

import contextlib
import os
import socket
import subprocess
import sys
import threading
import time

import dbus

finger, *command = sys.argv[1:]
os.environ["DBUS_SYSTEM_BUS_ADDRESS"] = os.environ["DBUS_SESSION_BUS_ADDRESS"]
reader = os.environ["XDG_RUNTIME_DIR"] + "/reader"
bus = dbus.SystemBus()
daemons = []


def start(name, argv, **variables):
    daemons.append(subprocess.Popen(argv, env=os.environ | variables, stdout=subprocess.DEVNULL))
    while not bus.name_has_owner(name):
        assert daemons[-1].poll() is None, f"{argv} ended"
        time.sleep(0.02)


def touch():
    while True:
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as device:
            device.connect(reader)
            device.sendall(f"SCAN {finger}".encode())
        time.sleep(0.1)


try:
    polkit = "org.freedesktop.PolicyKit1"
    start(polkit, [sys.executable, "-m", "dbusmock", "--template", "polkitd"])
    authority = bus.get_object(polkit, "/org/freedesktop/PolicyKit1/Authority")
    authority.AllowUnknown(True, dbus_interface="org.freedesktop.DBus.Mock")
    device = {"FP_VIRTUAL_DEVICE": reader} if finger else {}
    start("net.reactivated.Fprint", ["/usr/libexec/fprintd", "-t"], STATE_DIRECTORY="/opt/data", **device)
    threading.Thread(target=touch, daemon=True).start()
    sys.exit(subprocess.call(command))
finally:
    for daemon in daemons:
        daemon.kill()
        daemon.wait()
