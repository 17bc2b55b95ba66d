"""Loaded into the agent by PYTHONPATH. Kills it, or the target, at one step of a call.

$SABOTAGE names a file. While that exists, it holds how many steps are to pass, and a process's id.
"""

import os
import signal
import socket
import sys
import threading
from pathlib import Path

PLAN = Path(os.environ["SABOTAGE"])
# With the calls to the target, these lie between any two things that outlast the agent.
EVENTS = "sqlite3.connect", "os.remove", "os.rename", "os.truncate", "os.utime", "fcntl.ioctl"


def step():
    if not threading.current_thread().name.startswith("AnyIO") or not PLAN.exists():
        return
    count, pid = map(int, PLAN.read_text().split())
    PLAN.write_text(f"{count - 1} {pid}")
    if count == 0:
        os.kill(pid, signal.SIGKILL)


def before(function, is_step=lambda *arguments: True):
    def wrapped(*arguments):
        if is_step(*arguments):
            step()
        return function(*arguments)

    return wrapped


if "laneway.agent" in sys.orig_argv:
    sys.addaudithook(lambda event, _: event in EVENTS and step())
    os.fsync = before(os.fsync)
    socket.socket.sendall = before(socket.socket.sendall, lambda _, text: b"_get_" not in text)
