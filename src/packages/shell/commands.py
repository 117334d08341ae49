"""Runs a command to its end, and describes the result.

A command is normally *streamed*: it runs as a job, so that its output is read as it comes. But the
package has room for only 64 jobs, and named jobs need some of them. So when there is no room, the
command is *buffered* instead: it runs through `ctx.exec`, and its output is seen only at the end.
"""

import trio

from supervisor.errors import ExecError
from supervisor.exec import ExecResult, Job
from supervisor.sdk import Context

from ._shared.limits import MIB
from .denials import notes_on_denials
from .launch import Launch
from .leftovers import (
    LINGER_SECONDS,
    NO_LIMIT,
    QUIET_SECONDS,
    STOPPED_SHOWN,
    notes_on_leftovers,
    stop_leftovers_when_quiet,
)
from .output import Output, whole_characters
from .redraws import note_on_redraws
from .repository import undo_redirection
from .results import Ran

MOST_BYTES = MIB  # escaped as JSON, twice this still fits in a result
_PROGRESS_SECONDS = 1
_READ_BYTES = 256 * 1024  # a flood costs about 40% less CPU time than with reads of 1 MiB

_running_commands = trio.CapacityLimiter(64)
# A command whose output is streamed takes one of the package's 64 places for jobs.
streamed_commands = trio.CapacityLimiter(32)


async def run_to_end(
    ctx: Context, launch: Launch, timeout: float | None, input: str | None, output: Output
) -> Ran:
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_report_progress, ctx, output)
            async with _running_commands:
                result = await _run_streamed(ctx, launch, timeout, input, output)
                result = result or await _run_buffered(ctx, launch, timeout, input, output)
            nursery.cancel_scope.cancel()
    finally:
        undone = undo_redirection(ctx)
    ran = _describe(result, output, timeout)
    ran.notes += notes_on_denials(ctx.settings, result, ran.output + ran.tail) + undone
    return ran


async def _report_progress(ctx: Context, output: Output) -> None:
    started = trio.current_time()
    while True:
        await trio.sleep(_PROGRESS_SECONDS)
        last_line = output.latest.decode(errors="ignore").strip().splitlines()[-1:]
        await ctx.progress(": ".join([f"{trio.current_time() - started:.0f} s", *last_line]))


async def _run_streamed(
    ctx: Context, launch: Launch, timeout: float | None, input: str | None, output: Output
) -> ExecResult[bytes] | None:
    """Run it as a job, which can be read and stopped while it runs. `None` if there is no room."""
    if not streamed_commands.available_tokens:
        return None
    streamed_commands.acquire_nowait()
    try:
        async with ctx.start(
            launch.argv,
            timeout=timeout,
            input=input,
            linger=LINGER_SECONDS,
            text=False,
            **launch.options,
        ) as job:
            await _follow(job, trio.current_time() + (timeout or NO_LIMIT), output)
            return await job.wait()
    except ExecError as error:
        return None if error.code == "BUSY" else _result_at_limit(error)
    finally:
        streamed_commands.release()


async def _follow(job: Job[bytes], deadline: float, output: Output) -> None:
    async with trio.open_nursery() as nursery:
        nursery.start_soon(stop_leftovers_when_quiet, job, deadline, lambda: output.total)
        ended = False
        while not ended:
            piece = await job.read_from(output.total, max_bytes=_READ_BYTES, wait=None)
            output.skip(piece.dropped)
            output.add(piece.data)
            ended = piece.ended
        nursery.cancel_scope.cancel()


async def _run_buffered(
    ctx: Context, launch: Launch, timeout: float | None, input: str | None, output: Output
) -> ExecResult[bytes]:
    """Run it as a plain command, which waits for its turn where a job would be refused.

    Only the two ends of its output are seen, and its leftovers get a fixed time.
    """
    try:
        result = await ctx.exec(
            launch.argv,
            timeout=timeout,
            input=input,
            linger=QUIET_SECONDS,
            max_bytes=MOST_BYTES,
            tail_bytes=MOST_BYTES,
            merge_stderr=True,
            text=False,
            **launch.options,
        )
    except ExecError as error:
        result = _result_at_limit(error)
    output.add(result.stdout)
    output.skip(result.stdout_bytes - len(result.stdout) - len(result.stdout_tail))
    output.add(result.stdout_tail)
    return result


def _result_at_limit(error: ExecError) -> ExecResult[bytes]:
    if error.code not in ("EXEC_TIMEOUT", "EXEC_MEMORY_LIMIT") or error.result is None:
        raise error
    return error.result


def _describe(result: ExecResult[bytes], seen: Output, timeout: float | None) -> Ran:
    seen.flush()
    head, tail = bytes(seen.head), bytes(seen.tail)
    without_redraws = len(head) + seen.missing + len(tail)
    head, tail = whole_characters(head, tail) if seen.missing else (head + tail, b"")
    omitted = without_redraws - len(head) - len(tail)
    output, tail_text = head.decode(errors="replace"), tail.decode(errors="replace")
    lossy = (output.encode(), tail_text.encode()) != (head, tail)

    notes = notes_on_leftovers(result, "To keep one running, give it to start_job, without `&`.")
    if result.ended == "timeout":
        notes.insert(0, f"It was stopped after {timeout:g} s. Raise timeout, or use start_job.")
    if result.output_held:
        notes.append("Another process still held its output at the end, so more might have come.")
    if omitted:
        notes.append(
            f"{omitted} bytes between `output` and `tail` were left out. To see them, raise "
            "head_bytes or tail_bytes, or redirect the output to a file."
        )
    if overdrawn := seen.total - without_redraws:
        notes.append(note_on_redraws(overdrawn))
    if lossy:
        notes.append("Bytes that are not UTF-8 text were replaced with U+FFFD.")
    return Ran(
        ok=result.ended == "exited" and result.code == 0,
        ended=result.ended,
        code=result.code,
        signal=result.signal,
        output=output,
        omitted_bytes=omitted,
        tail=tail_text,
        total_bytes=result.stdout_bytes,
        lossy=lossy,
        stopped=list(result.leftovers[:STOPPED_SHOWN]),
        notes=notes,
    )
