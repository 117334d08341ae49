"""A script: enters a new network namespace with only `lo` up, then becomes the command.

usage: isolate.py PATH ARGV...

Descriptor 3 tells the keeper how far it got: "isolated", and an errno if a step failed.
"""

import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys

_PROGRESS_FD = 3
_CLONE_NEWUSER, _CLONE_NEWNET = 0x10000000, 0x40000000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def _isolate() -> None:
    unshare = ctypes.CDLL(None, use_errno=True).unshare
    user, group = os.geteuid(), os.getegid()
    if unshare(_CLONE_NEWNET):
        # An ordinary user needs a user namespace for it, and stays the same user there.
        if unshare(_CLONE_NEWUSER | _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "unshare")
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    # One ioctl, where a netlink library would take half a second to import.
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def _main() -> None:
    os.set_inheritable(_PROGRESS_FD, False)
    try:
        # Python changes some of what it inherits: the locale's variable, and two signals.
        with open("/proc/self/environ", "rb") as file:
            entries = [entry.partition(b"=") for entry in file.read().split(b"\0") if entry]
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        _isolate()
        os.write(_PROGRESS_FD, b"isolated ")
        os.execve(sys.argv[1], sys.argv[2:], {name: value for name, _, value in entries})
    except OSError as error:
        os.write(_PROGRESS_FD, b"%d" % (error.errno or 0))


if __name__ == "__main__":
    _main()
