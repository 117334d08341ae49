"""System calls, through the C library.

Python has wrappers for some of these, but portable builds (conda's, uv's) are compiled against an
old C library and leave them out, although the machine that they run on has them.
"""

import ctypes
import os
import posix
import signal
import struct
import sys

libc = ctypes.CDLL(None, use_errno=True)

# gevent replaces `os.close` with one that waits for its event loop, which our threads never run.
close = posix.close

_SYS_PIDFD_SEND_SIGNAL = 424
_SYS_PIDFD_OPEN = 434
_PR_SET_NAME = 15
_PR_GET_SECUREBITS = 27
_PR_SET_CHILD_SUBREAPER = 36
_MFD_CLOEXEC = 1
_CLOCK_MONOTONIC = 1
_POLLIN, _POLLOUT = 1, 4
P_PIDFD = 3
SIGSET_BYTES = 128


def _checked(call: str, result: int) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{call} failed ({os.strerror(number)})")
    return result


def _longs(*values: int) -> list[ctypes.c_long]:
    return [ctypes.c_long(value) for value in values]


def pidfd_open(pid: int) -> int:
    """A descriptor that names this process for good, and turns readable when it ends."""
    return _checked("pidfd_open", libc.syscall(*_longs(_SYS_PIDFD_OPEN, pid, 0)))


def pidfd_signal(pidfd: int, number: int) -> bool:
    """Send a signal. False if the process is gone or is not ours to signal."""
    return bool(libc.syscall(*_longs(_SYS_PIDFD_SEND_SIGNAL, pidfd, number, 0, 0)) == 0)


def become_subreaper(name: bytes) -> None:
    """Adopt every orphan among our descendants, under a name that `killall python` misses."""
    adopting = libc.prctl(_PR_SET_CHILD_SUBREAPER, *_longs(1, 0, 0, 0))
    _checked("prctl(PR_SET_CHILD_SUBREAPER)", adopting)
    _checked("prctl(PR_SET_NAME)", libc.prctl(_PR_SET_NAME, name, *_longs(0, 0, 0)))


def secure_bits() -> int:
    """This thread's rules for regaining capabilities, which /proc does not show."""
    return int(libc.prctl(_PR_GET_SECUREBITS, 0, 0, 0, 0))


def child_signal_fd() -> int:
    """A descriptor that is readable while SIGCHLD, which must be blocked, is pending."""
    mask = ctypes.create_string_buffer(SIGSET_BYTES)
    libc.sigaddset(mask, signal.SIGCHLD)
    return _checked("signalfd", libc.signalfd(-1, mask, os.O_CLOEXEC | os.O_NONBLOCK))


def memory_file() -> int:
    return _checked("memfd_create", libc.memfd_create(b"message", _MFD_CLOEXEC))


def event_fd() -> int:
    """A descriptor that is readable from `notify` until it is read."""
    return _checked("eventfd", libc.eventfd(0, os.O_CLOEXEC | os.O_NONBLOCK))


def notify(fd: int) -> None:
    os.write(fd, (1).to_bytes(8, sys.byteorder))


def timer_fd() -> int:
    return _checked(
        "timerfd_create", libc.timerfd_create(_CLOCK_MONOTONIC, os.O_CLOEXEC | os.O_NONBLOCK)
    )


def set_timer(fd: int, interval: float) -> None:
    """Make the timer readable every `interval` seconds; zero disarms it."""
    timespec = divmod(round(interval * 1e9), 10**9)
    setting = (ctypes.c_long * 4)(*timespec, *timespec)
    _checked("timerfd_settime", libc.timerfd_settime(fd, 0, setting, None))


def is_readable(fd: int) -> bool:
    return _is_ready(fd, _POLLIN)


def is_writable(fd: int) -> bool:
    return _is_ready(fd, _POLLOUT)


def _is_ready(fd: int, event: int) -> bool:
    # Not `select.poll`, which gevent replaces. An error or a hang-up counts as ready too.
    entry = ctypes.create_string_buffer(struct.pack("ihh", fd, event, 0))
    return bool(libc.poll(entry, ctypes.c_ulong(1), 0) > 0)


def discard_pending(fd: int, most: int = 256) -> bool:
    """Read and drop what a non-blocking descriptor holds. False at its end of file."""
    try:
        return bool(os.read(fd, most))
    except BlockingIOError:
        return True
    except OSError:
        return False  # a terminal reports its end of file as an error
