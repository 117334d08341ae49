"""Starts, finds and reads the named jobs, which go on after the call that started them."""

import weakref

import trio

from supervisor.errors import ExecError, SupervisorError
from supervisor.exec import Job, JobOutput
from supervisor.sdk import Context

from .commands import streamed_commands
from .job_states import LiveJob, SavedJob, label_of
from .launch import Launch
from .leftovers import LINGER_SECONDS, POLL_SECONDS, stop_leftovers_when_quiet
from .redraws import RedrawFilter, note_on_redraws
from .repository import keep_undoing_redirection
from .results import Read

_READS_PER_CALL = 64
_LONGEST_CHARACTER = 4  # in bytes of UTF-8

# The command of each job, and who started it.
_origins = weakref.WeakKeyDictionary[Job[str], tuple[str, str | None]]()


async def start_named_job(
    ctx: Context, name: str, command: str, launch: Launch, pty: bool
) -> LiveJob:
    job = await _start_when_room(ctx, name, label_of(command, ctx.settings), launch, pty)
    _origins[job] = command, ctx.caller
    # This is a system task, since the job outlives this call and its nurseries.
    trio.lowlevel.spawn_system_task(_look_after, ctx, job)
    return LiveJob(name, job, command, ctx.caller)


async def _look_after(ctx: Context, job: Job[str]) -> None:
    async with trio.open_nursery() as nursery:
        if ctx.settings.sandbox:
            nursery.start_soon(keep_undoing_redirection, ctx)
        await stop_leftovers_when_quiet(job)
        nursery.cancel_scope.cancel()


async def _start_when_room(
    ctx: Context, name: str, label: str, launch: Launch, pty: bool
) -> Job[str]:
    """Waits for a place that `run` has borrowed. Raises `BUSY` only if named jobs fill them all."""
    while True:
        borrowed = streamed_commands.borrowed_tokens
        try:
            job: Job[str] = await ctx.start_job(
                name, launch.argv, label=label, pty=pty, linger=LINGER_SECONDS, **launch.options
            )
            return job
        except ExecError as error:
            if error.code != "BUSY" or not (borrowed or streamed_commands.borrowed_tokens):
                raise
        await trio.sleep(POLL_SECONDS)


def _live_jobs(ctx: Context) -> dict[str, LiveJob]:
    """The jobs, except one whose `start_job` has yet to record its origin."""
    jobs = ctx.jobs.items()
    return {name: LiveJob(name, job, *_origins[job]) for name, job in jobs if job in _origins}


async def all_jobs(ctx: Context) -> dict[str, LiveJob | SavedJob]:
    past = await trio.to_thread.run_sync(lambda: ctx.past_jobs, abandon_on_cancel=True)
    return {**{name: SavedJob(name, job) for name, job in past.items()}, **_live_jobs(ctx)}


async def find_job(ctx: Context, name: str) -> LiveJob | SavedJob:
    if job := _live_jobs(ctx).get(name):  # which needs no disk
        return job
    jobs = await all_jobs(ctx)
    if name in jobs:
        return jobs[name]
    known = ", ".join(map(repr, jobs)) or "none"
    raise SupervisorError("NOT_FOUND", f"There is no job {name!r}; the jobs are: {known}.")


async def find_live_job(ctx: Context, name: str) -> LiveJob:
    job = await find_job(ctx, name)
    if isinstance(job, LiveJob):
        return job
    raise SupervisorError(
        "NOT_FOUND",
        f"There is only a saved record of the job {name!r}, which `read_job` gives. A job ends "
        "with the runtime and the version of this package that started it.",
    )


async def _first_piece(
    ctx: Context, name: str, cursor: int, max_bytes: int, wait: float
) -> tuple[LiveJob | SavedJob, JobOutput[str]]:
    """Nothing tells us when a saved job that still runs elsewhere has more, so this looks again."""
    deadline = trio.current_time() + wait
    while True:
        job = await find_job(ctx, name)
        piece = await job.read_from(cursor, max_bytes, max(deadline - trio.current_time(), 0))
        if piece.data or piece.ended or trio.current_time() >= deadline or isinstance(job, LiveJob):
            return job, piece
        await trio.sleep(POLL_SECONDS)


async def read_output(ctx: Context, name: str, cursor: int, max_bytes: int, wait: float) -> Read:
    job, piece = await _first_piece(ctx, name, cursor, max_bytes, wait)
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
    state = await job.state(ctx)
    if overdrawn := total - len(shown):
        state.notes.append(note_on_redraws(overdrawn))
    ahead = await job.read_from(cursor, max_bytes=1)
    return Read(shown.decode(), cursor, dropped, ahead.cursor > cursor, lossy, state)
