"""Starts, finds and reads the named jobs, which go on after the call that started them."""

import weakref

import trio

from supervisor.errors import ExecError, SupervisorError
from supervisor.exec import Job
from supervisor.sdk import Context

from .commands import streamed_commands
from .launch import Launch
from .leftovers import (
    LINGER_SECONDS,
    POLL_SECONDS,
    STOPPED_SHOWN,
    notes_on_leftovers,
    stop_leftovers_when_quiet,
)
from .redraws import RedrawFilter, note_on_redraws
from .results import JobState, Read

_READS_PER_CALL = 64
_LONGEST_CHARACTER = 4  # in bytes of UTF-8

_job_commands: weakref.WeakKeyDictionary[Job[str], str] = weakref.WeakKeyDictionary()


async def start_named_job(
    ctx: Context, name: str, command: str, launch: Launch, pty: bool
) -> Job[str]:
    job = await _start_when_room(ctx, name, launch, pty)
    _job_commands[job] = command
    # This is a system task, since the job outlives this call and its nurseries.
    trio.lowlevel.spawn_system_task(stop_leftovers_when_quiet, job)
    return job


async def _start_when_room(ctx: Context, name: str, launch: Launch, pty: bool) -> Job[str]:
    """Waits for a place that `run` has borrowed. Raises `BUSY` only if named jobs fill them all."""
    while True:
        borrowed = streamed_commands.borrowed_tokens
        try:
            job: Job[str] = await ctx.start_job(
                name, launch.argv, pty=pty, linger=LINGER_SECONDS, **launch.options
            )
            return job
        except ExecError as error:
            if error.code != "BUSY" or not (borrowed or streamed_commands.borrowed_tokens):
                raise
        await trio.sleep(POLL_SECONDS)


def named_jobs(ctx: Context) -> dict[str, Job[str]]:
    """The jobs, except one whose `start_job` has yet to record its command."""
    return {name: job for name, job in ctx.jobs.items() if job in _job_commands}


def find_job(ctx: Context, name: str) -> Job[str]:
    jobs = named_jobs(ctx)
    if name in jobs:
        return jobs[name]
    known = ", ".join(map(repr, jobs)) or "none"
    raise SupervisorError(
        "NOT_FOUND",
        f"There is no job {name!r}; the jobs are: {known}. Jobs end when the runtime does, or when "
        "this package is stopped or replaced; `supervisor history shell` tells of those.",
    )


async def job_state(name: str, job: Job[str]) -> JobState:
    state = JobState(name, _job_commands[job], job.pid, True, None, None, None, [], [], [])
    ports = await job.listening_ports()
    try:
        end = await job.poll()
    except ExecError as error:  # one job that cannot be killed must not hide the others
        if error.code != "EXEC_CLEANUP":
            raise
        state.running, state.notes = None, [str(error)]
        return state
    if end is None:
        state.ports = ports
    else:
        state.running, state.ended = False, end.ended
        state.code, state.signal = end.code, end.signal
        state.stopped = list(end.leftovers[:STOPPED_SHOWN])
        state.notes = notes_on_leftovers(end, "A job ends with its command, so leave out the `&`.")
    return state


async def read_output(name: str, job: Job[str], cursor: int, max_bytes: int, wait: float) -> Read:
    piece = await job.read_from(cursor, max_bytes=max_bytes, wait=wait)
    dropped, cursor, lossy = piece.dropped, piece.cursor, piece.invalid_utf8
    total = len(piece.data.encode())
    redraws = RedrawFilter()
    settled = redraws.feed(piece.data.encode())
    shown = settled + redraws.unsettled()
    # Leaving out redraws has made room, so read more. Stop when a character might not fit, since a
    # read gives at least one whole character, whatever its limit.
    for _ in range(_READS_PER_CALL):
        room = max_bytes - len(shown)
        if len(shown) == total or room < _LONGEST_CHARACTER:
            break
        piece = await job.read_from(cursor, max_bytes=room)
        if piece.dropped or not piece.data:
            break
        cursor, lossy = piece.cursor, lossy or piece.invalid_utf8
        total += len(piece.data.encode())
        settled += redraws.feed(piece.data.encode())
        shown = settled + redraws.unsettled()
    # Get the state before looking ahead. Then if it says that the job is over, `more` is final.
    state = await job_state(name, job)
    if overdrawn := total - len(shown):
        state.notes.append(note_on_redraws(overdrawn))
    ahead = await job.read_from(cursor, max_bytes=1)
    return Read(shown.decode(), cursor, dropped, ahead.cursor > cursor, lossy, state)
