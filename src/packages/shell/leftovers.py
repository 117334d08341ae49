"""Lets the processes that a shell leaves behind finish their work, and then stops them."""

import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import trio

from supervisor.errors import SupervisorError
from supervisor.exec import ExecResult, Job

NO_LIMIT = float("inf")  # as a timeout or a deadline
STOPPED_SHOWN = 20
POLL_SECONDS = 0.25
QUIET_SECONDS = 0.75  # a leftover that does nothing for this long is stopped
LINGER_SECONDS = 10  # one that is still busy this long after the shell's exit is stopped too


async def stop_leftovers_when_quiet(
    job: Job[Any], deadline: float = NO_LIMIT, bytes_read: Callable[[], int] = lambda: 0
) -> None:
    """Once the shell has exited, stop what it left as soon as that makes no progress.

    A writer such as the `tee` of `exec > >(tee log)` can be far behind the shell. The job's own
    `linger` bounds the wait for one that never finishes.
    """
    with contextlib.suppress(ProcessLookupError):
        while True:
            os.getsid(job.pid)
            await trio.sleep(POLL_SECONDS)
    with trio.move_on_at(deadline):
        before = None
        while True:
            busy, written = _session_activity(job.pid)
            now = (written, bytes_read())
            if now == before and not busy:
                break
            before = now
            await trio.sleep(QUIET_SECONDS)
    # If stopping fails, the error goes to whoever asks for the job's result.
    with contextlib.suppress(SupervisorError):
        await job.stop()


def _session_activity(session: int) -> tuple[bool, int]:
    """Whether any of its processes is working now, and how much they have written, anywhere."""
    busy, written = False, 0
    # A read fails if the process has ended, if it has no I/O counters, or if no descriptor is free.
    with contextlib.suppress(OSError):
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                if os.getsid(int(pid)) == session:
                    # The state follows the last ")", since the program's name may contain one too.
                    after_name = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2]
                    busy |= after_name.startswith((b" R", b" D"))  # running, or waiting for a disk
                    counters = Path("/proc", pid, "io").read_bytes()
                    written += sum(map(int, re.findall(rb"wchar: (\d+)", counters)))
    return busy, written


def notes_on_leftovers(result: ExecResult[Any], advice: str) -> list[str]:
    notes = []
    if result.leftovers and result.ended in ("exited", "signaled"):
        names = ", ".join(dict.fromkeys(each.name for each in result.leftovers[:STOPPED_SHOWN]))
        notes.append(f"It left processes running, and they were stopped: {names}. {advice}")
    if len(result.leftovers) > STOPPED_SHOWN:
        notes.append(f"More were stopped than the {STOPPED_SHOWN} in `stopped`.")
    return notes
