"""The errors for a command that never reached a keeper, each with advice that fits its cause."""

import errno
import signal

from supervisor._common import codes
from supervisor.errors import ExecError

CHECK_LIMITS = "Check this user's limits (ulimit -n and -u)."

_SHORTAGES = (errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ETOOMANYREFS)
# How a kernel, an emulator or a seccomp filter refuses a system call.
_REFUSALS = (errno.ENOSYS, errno.EINVAL, errno.EPERM, errno.EOPNOTSUPP)


def owner_is_closing() -> ExecError:
    return ExecError(
        codes.EXEC_DISPOSED, "The command did not start, because its owner is closing."
    )


def lease_expired() -> ExecError:
    return ExecError(
        codes.EXEC_DISPOSED, "The command did not start, because its owner's lease has expired."
    )


def start_error(why: str, number: int | None = None, *, refused: bool = False) -> ExecError:
    """The error for a command whose keeper could not start, with advice that fits the errno."""
    code, advice = codes.EXEC_SPAWN, ""
    if refused or number in _REFUSALS:
        code = codes.UNSUPPORTED_PLATFORM
        advice = (
            " Commands cannot be supervised here. It takes Linux 5.4 or later, and no emulator or "
            "seccomp profile that refuses the call, as qemu-user does."
        )
    elif number in _SHORTAGES:
        advice = f" {CHECK_LIMITS}"
    message = f"The command did not start: {why.rstrip('.')}.{advice}"
    return ExecError(code, message, errno=errno.errorcode.get(number or 0))


def cannot_start(error: OSError | RuntimeError) -> ExecError:
    """`start_error` for an exception. `RuntimeError` means that no thread could start."""
    return start_error(str(error), error.errno if isinstance(error, OSError) else errno.EAGAIN)


def cannot_open_terminal(error: OSError) -> ExecError:
    advice = "Check /dev/ptmx and the limit in /proc/sys/kernel/pty/max, or do without `pty`."
    return ExecError(
        codes.EXEC_SPAWN,
        f"The command did not start: cannot open a terminal for it ({error.strerror}). "
        f"{CHECK_LIMITS if error.errno in _SHORTAGES else advice}",
        errno=errno.errorcode.get(error.errno or 0),
    )


def died_starting(who: str, code: int, output_tail: str = "") -> ExecError:
    """The error for a warden or keeper that gave no reason. A negative `code` is a signal."""
    how = f"was killed by {signal_name(-code)}" if code < 0 else f"exited with {code}"
    why = f"{who} {how} as it started" + (f": {output_tail}" if output_tail else "")
    return start_error(why, refused=code == -signal.SIGSYS)


def cannot_supervise(error: BaseException) -> ExecError:
    """The error for a supervisor that could not open."""
    refused = isinstance(error, OSError) and error.errno in _REFUSALS
    code = codes.UNSUPPORTED_PLATFORM if refused else codes.EXEC_SPAWN
    return ExecError(code, f"Cannot supervise commands: {error}.")


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIGRTMIN{number - signal.SIGRTMIN:+d}"
