"""Runs shell commands, and jobs that outlive a call. It says what it stopped and left out.

The tools are here, and the rest is in these modules:

- `results`: what the tools return.
- `launch`: the command line that starts a shell, in the environment that `unattended` makes.
- `confinement`: the settings, and the sandbox that they ask for. `repository` has git's part of it.
- `denials`: says when the sandbox is the likely cause of a failure.
- `commands`: runs a command to its end, for `run`.
- `jobs`: starts, finds and reads the jobs. `job_states` describes them, live or saved.
- `output`: keeps the two ends of a long output, without the lines that `redraws` filters out.
- `leftovers`: stops what a shell leaves running, once that has gone quiet.
"""

import trio

from supervisor.errors import SupervisorError
from supervisor.sdk import Context, tool

from ._shared.limits import check_range
from .commands import MOST_BYTES, run_to_end
from .confinement import Settings as Settings
from .jobs import all_jobs, find_live_job, read_output, start_named_job
from .launch import prepare_launch
from .leftovers import NO_LIMIT
from .output import Output
from .results import JobState, Ran, Read

_LONGEST_WAIT_SECONDS = 240
_WRITE_SECONDS = 10
_ENDS_WITH_CONNECTION = (
    "This job will be stopped when the runtime's last client disconnects. Its output will still "
    "be readable. To let jobs outlive a connection, the user can run `supervisor serve` first."
)


@tool(timeout=NO_LIMIT)
async def run(
    ctx: Context,
    command: str,
    cwd: str = ".",
    timeout: float | None = 120,
    input: str | None = None,
    head_bytes: int = 8192,
    tail_bytes: int = 24576,
) -> Ran:
    """Run a command in bash (or sh) to its end, and give its exit code and output.

    Long output keeps its first `head_bytes` and last `tail_bytes`. Whatever the command leaves
    running is stopped, so use `start_job` for a server or a watcher. `timeout` is in seconds; a
    command that runs into it is stopped, and `ended` says so. Read `notes`: it tells what was
    stopped or left out. `cwd` is inside the workspace. The command itself can go anywhere, unless
    the user has turned the sandbox on.
    Nobody is there to answer: an editor or a password prompt fails at once.
    """
    check_range("head_bytes", head_bytes, 0, MOST_BYTES)
    check_range("tail_bytes", tail_bytes, 0, MOST_BYTES)
    launch = await prepare_launch(ctx, command, cwd, stdin=input is not None)
    return await run_to_end(ctx, launch, timeout, input, Output(head_bytes, tail_bytes))


@tool
async def start_job(
    ctx: Context, name: str, command: str, cwd: str = ".", pty: bool = False
) -> JobState:
    """Start a command that goes on after this call, such as a dev server, under a name you choose.

    Run it in the foreground, without `&`: the job ends when the command does. `pty` gives it a
    terminal, for prompts and REPLs. It is stopped by `stop_job`, when this package is stopped or
    replaced, and when the runtime ends. Even then, `read_job` has its last 1 MiB of output.
    """
    launch = await prepare_launch(ctx, command, cwd, stdin=True, pty=pty)
    job = await start_named_job(ctx, name, command, launch, pty)
    state = await job.state(ctx)
    if ctx.on_demand and state.running:
        state.notes.append(_ENDS_WITH_CONNECTION)
    return state


@tool(read_only=True)
async def list_jobs(ctx: Context) -> list[JobState]:
    """List the jobs, also of earlier sessions, with the TCP ports of each, or how it ended."""
    return [await job.state(ctx) for job in (await all_jobs(ctx)).values()]


@tool(read_only=True)
async def read_job(
    ctx: Context, name: str, cursor: int = 0, max_bytes: int = 32768, wait: float = 0
) -> Read:
    """Read a job's output from `cursor`, which is 0 or what the last read gave.

    With nothing new, it waits up to `wait` seconds for some. `more` says that there is more to read
    right now. Of a line that is redrawn, as a progress bar is, it gives only the latest drawing.
    """
    check_range("max_bytes", max_bytes, 1, MOST_BYTES)
    check_range("wait", wait, 0, _LONGEST_WAIT_SECONDS)
    return await read_output(ctx, name, cursor, max_bytes, wait)


@tool
async def write_job(ctx: Context, name: str, text: str = "", close: bool = False) -> JobState:
    """Write to a job's stdin, as it is: end a line with a newline. `close` then closes stdin."""
    live = await find_live_job(ctx, name)
    with trio.move_on_after(_WRITE_SECONDS) as clock:
        if text:
            await live.job.write(text)
    if close:
        await live.job.close_stdin()
    if clock.cancelled_caught:
        raise SupervisorError(
            "EXEC_TIMEOUT",
            f"{name!r} is not reading its stdin. The text is queued, so do not write it again.",
        )
    return await live.state(ctx)


@tool
async def stop_job(ctx: Context, name: str) -> JobState:
    """Stop a job and all that it started. Its output can still be read."""
    live = await find_live_job(ctx, name)
    await live.job.stop()
    return await live.state(ctx)
