"""Boots one machine. On a node this is pid 1, so the node lives exactly as long as it does."""

import os
import signal
import socket
import subprocess
import sys

from . import layout, network
from .control import RAY_TOOL


def mount(*arguments):
    subprocess.run(["mount", "--no-mtab", *arguments], check=True)


def become(machine):
    """Give new namespaces the machine's name and its private storage."""
    socket.sethostname(machine)
    layout.make_local(machine)
    mount("--bind", layout.local_of(machine), layout.local())
    mount("-t", "tmpfs", "tmpfs", "/dev/shm")
    mount("-t", "proc", "proc", "/proc")


def reap_forever():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    while True:
        try:
            os.wait()
        except ChildProcessError:
            signal.sigwait([signal.SIGCHLD])


def main(machine):
    status = 1
    try:
        # /proc is still the head's, so this is the pid that the head sees.
        layout.write_number(machine, "pid", os.readlink("/proc/self"))
        if machine != layout.HEAD:
            network.plug_in(machine)
            become(machine)
        status = subprocess.call([*RAY_TOOL, "start", machine], cwd=os.environ["HOME"])
    finally:
        layout.write_number(machine, "status", status)
    if machine != layout.HEAD:
        reap_forever()


if __name__ == "__main__":
    main(sys.argv[1])
