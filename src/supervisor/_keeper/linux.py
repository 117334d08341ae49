"""System calls, through the C library.

Python has wrappers for some of these, but portable builds (conda's, uv's) are compiled against an
old C library and leave them out, although the machine that they run on has them.
"""

import ctypes
import errno
import os
import posix
import struct
import sys
from collections.abc import Callable
from operator import call
from typing import Any

libc = ctypes.CDLL(None, use_errno=True)

# gevent replaces `os.close` with one that waits for its event loop, which the engine must never do.
close = posix.close

_SYS_PIDFD_SEND_SIGNAL = 424
_SYS_PIDFD_OPEN = 434
_SYS_LANDLOCK_CREATE_RULESET = 444
_LANDLOCK_ASK_VERSION = 1
_PR_GET_SECUREBITS = 27
_MFD_CLOEXEC = 1
_CLOCK_MONOTONIC = 1
_POLLIN, _POLLOUT = 1, 4
P_PIDFD = 3
_SHUT_WR = 1
_SPLICE_F_NONBLOCK = 2

# Calls a function of C that opens a descriptor. The engine passes one that also records the result.
Opener = Callable[..., Any]


def _checked(name: str, result: int) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name} failed ({os.strerror(number)})")
    return result


def _longs(*values: int) -> list[ctypes.c_long]:
    return [ctypes.c_long(value) for value in values]


def pidfd_open(pid: int, opener: Opener = call) -> int:
    """A descriptor that names this process for good, and turns readable when it ends."""
    return _checked("pidfd_open", opener(libc.syscall, *_longs(_SYS_PIDFD_OPEN, pid, 0)))


def check_pidfd_open() -> None:
    """Raise `OSError` if the call is refused. Pid 0 is invalid, so no descriptor can leak."""
    try:
        pidfd_open(0)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise


def pidfd_signal(pidfd: int, number: int) -> bool:
    """Send a signal. False if the process is gone or is not ours to signal."""
    return bool(libc.syscall(*_longs(_SYS_PIDFD_SEND_SIGNAL, pidfd, number, 0, 0)) == 0)


def landlock_version() -> tuple[int, int]:
    """The version of Landlock's ABI, or else 0 and the errno that says why there is none."""
    version = libc.syscall(*_longs(_SYS_LANDLOCK_CREATE_RULESET, 0, 0, _LANDLOCK_ASK_VERSION))
    return (version, 0) if version > 0 else (0, ctypes.get_errno())


def secure_bits() -> int:
    """This thread's rules for regaining capabilities, which /proc does not show."""
    return int(libc.prctl(_PR_GET_SECUREBITS, 0, 0, 0, 0))


def memory_file(opener: Opener = call) -> int:
    return _checked("memfd_create", opener(libc.memfd_create, b"message", _MFD_CLOEXEC))


def event_fd(opener: Opener) -> int:
    """A descriptor that is readable from `notify` until it is read."""
    return _checked("eventfd", opener(libc.eventfd, 0, os.O_CLOEXEC | os.O_NONBLOCK))


def notify(fd: int) -> None:
    os.write(fd, (1).to_bytes(8, sys.byteorder))


def timer_fd(opener: Opener) -> int:
    return _checked(
        "timerfd_create",
        opener(libc.timerfd_create, _CLOCK_MONOTONIC, os.O_CLOEXEC | os.O_NONBLOCK),
    )


def set_timer(fd: int, interval: float) -> None:
    """Make the timer readable every `interval` seconds; zero disarms it."""
    timespec = divmod(round(interval * 1e9), 10**9)
    setting = (ctypes.c_long * 4)(*timespec, *timespec)
    _checked("timerfd_settime", libc.timerfd_settime(fd, 0, setting, None))


def shut_down_writing(fd: int) -> None:
    """If it is a socket, let its peer read the end of file."""
    libc.shutdown(fd, _SHUT_WR)


def is_readable(fd: int) -> bool:
    return _is_ready(fd, _POLLIN)


def is_writable(fd: int) -> bool:
    return _is_ready(fd, _POLLOUT)


def _is_ready(fd: int, event: int) -> bool:
    # Not `select.poll`, which gevent replaces. An error or a hang-up counts as ready too.
    entry = ctypes.create_string_buffer(struct.pack("ihh", fd, event, 0))
    return bool(libc.poll(entry, ctypes.c_ulong(1), 0) > 0)


def has_writer(pipe: int) -> bool:
    """Whether an empty pipe is open for writing. Unlike a read, this takes nothing from it."""
    scratch = os.pipe()
    try:
        return bool(libc.tee(pipe, scratch[1], ctypes.c_size_t(1), _SPLICE_F_NONBLOCK) != 0)
    finally:
        for fd in scratch:
            close(fd)


def discard_pending(fd: int) -> None:
    """Reset an eventfd or a timer."""
    libc.read(fd, ctypes.create_string_buffer(8), ctypes.c_size_t(8))
