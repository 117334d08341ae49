"""The errors of `Popen` that the standard class does not raise by itself."""

import os
from typing import Any

from supervisor._common import checks, codes
from supervisor._keeper.messages import UNPROVEN
from supervisor._keeper.report import Report
from supervisor.errors import ExecError, SupervisorError


def check_options(linger: object, grace: object, daemons: object) -> tuple[float, float]:
    """Return `linger` and `grace`. Like the standard options, a bad one raises `ValueError`."""
    checks.require_linux()
    if daemons not in ("stop", "keep"):
        raise ValueError(f"daemons must be 'stop' or 'keep', not {daemons!r}.")
    try:
        return checks.seconds("linger", linger), checks.seconds("grace", grace)
    except SupervisorError as error:
        raise ValueError(error.message) from None


def start_error(report: Report, executable: Any) -> OSError:
    """An error about the program itself is the one that the standard class would raise."""
    if not report.spawn_error:
        return OSError("The command did not start, because its keeper died as it started.")
    number, step, call = report.spawn_error
    if step:
        return OSError(number, os.strerror(number), executable)
    why = f"The command's keeper cannot start, since {call.decode()} failed"
    return OSError(number, f"{why} ({os.strerror(number)})")


def cleanup_error(report: Report, args: object) -> ExecError | None:
    pids = [pid for pid in report.survivors if pid]
    if report.survivors:
        message = (
            f"Command {args!r} left processes that could not be killed: {pids or 'pids unknown'}. "
            "They belong to another user or are stuck in the kernel; end them by hand."
        )
    elif report.reason == UNPROVEN:
        message = (
            f"Both the keeper of command {args!r} and its warden were killed, so it may still be "
            "running. Look for it with ps and end it by hand."
        )
    else:
        return None
    return ExecError(codes.EXEC_CLEANUP, message, pids=pids)
