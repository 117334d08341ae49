"""What a keeper says about a command that has ended."""

from typing import NamedTuple


class Report(NamedTuple):
    reason: str | None = None  # why it was stopped; None if it ended first
    status: int | None = None  # of `waitpid`
    duration: float = 0.0
    cpu_time: float = 0.0
    max_rss: int | None = None
    output_held: bool = False
    # Leftovers had to be stopped and are gone. Survivors could not be killed.
    leftovers: tuple[tuple[int, str, bool], ...] = ()  # pid, name, forced
    survivors: tuple[int, ...] = ()
    # The errno, the step that failed, and its path. If a keeper or the warden could not start, the
    # step is empty, and the last is the name of a system call.
    spawn_error: tuple[int, str, bytes] | None = None
    daemons: tuple[tuple[int, str], ...] = ()  # pid, name
    reader_left: bool = False  # the next stage of its pipeline had closed the pipe when it ended
