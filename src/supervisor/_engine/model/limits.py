"""The limits of one supervisor, and the errors for a caller who meets one."""

from supervisor._common import checks, codes
from supervisor.errors import ExecError

MAX_RUNNING = MAX_JOBS = 64


class Limits:
    """Raises `INVALID_ARGUMENT` for a bad one."""

    max_on_a_loop: int | None = None  # how many of the slots one event loop or hub may take

    def __init__(self, max_running: int, max_waiting: int | None, max_jobs: int) -> None:
        self.max_running = checks.count("max_running", max_running, minimum=1)
        self.max_waiting = None if max_waiting is None else checks.count("max_waiting", max_waiting)
        self.max_jobs = checks.count("max_jobs", max_jobs)


def too_many_commands(max_running: int, max_waiting: int | None) -> ExecError:
    return ExecError(
        codes.BUSY,
        f"{max_running} commands are running and {max_waiting} are waiting, which is the limit. "
        "Try again when some have ended.",
    )


def too_many_jobs(max_jobs: int) -> ExecError:
    message = f"{max_jobs} jobs are running, which is the limit. Stop one first."
    return ExecError(codes.BUSY, message)
