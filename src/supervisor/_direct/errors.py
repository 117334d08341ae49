"""The errors of `Popen` that the standard class does not raise by itself."""

import os
import sys
from typing import Any

from supervisor._common import checks, codes
from supervisor._keeper.report import Report
from supervisor.errors import ExecError, SupervisorError


def check_interpreter() -> None:
    checks.require_linux()
    monkey = sys.modules.get("gevent.monkey")
    if monkey and monkey.is_module_patched("subprocess"):
        raise SupervisorError(
            codes.UNSUPPORTED_PLATFORM,
            "gevent has replaced the standard subprocess module, on which this one is built. Use "
            "supervisor.exec.blocking, which works with gevent.",
        )


def check_options(linger: object, grace: object, daemons: object) -> tuple[float, float]:
    """Return `linger` and `grace`. Like the standard options, a bad one raises `ValueError`."""
    if daemons not in ("stop", "keep"):
        raise ValueError(f"daemons must be 'stop' or 'keep', not {daemons!r}.")
    try:
        return checks.seconds("linger", linger), checks.seconds("grace", grace)
    except SupervisorError as error:
        raise ValueError(error.message) from None


def start_error(report: Report, executable: Any) -> OSError:
    """An error about the program itself is the one that the standard class would raise."""
    if not report.spawn_error:
        why = "its warden died as it started, or a preexec_fn ended it or closed its socket"
        return OSError(f"The command did not start: {why}.")
    number, step, call = report.spawn_error
    if step:
        return OSError(number, os.strerror(number), executable)
    why = f"The command's keeper cannot start, since {call.decode()} failed"
    return OSError(number, f"{why} ({os.strerror(number)})")


def cleanup_error(report: Report, args: object) -> ExecError:
    pids = [pid for pid in report.survivors if pid]
    if report.survivors:
        message = (
            f"Command {args!r} left processes that could not be killed: {pids or 'pids unknown'}. "
            "They belong to another user or are stuck in the kernel; end them by hand."
        )
    else:
        message = (
            f"Both the keeper of command {args!r} and its warden were killed, so it may still be "
            "running. Look for it with ps and end it by hand."
        )
    return ExecError(codes.EXEC_CLEANUP, message, pids=pids)
