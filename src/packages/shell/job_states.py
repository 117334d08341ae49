"""Describes a job: one of this generation's, or a past one that the runtime has saved."""

import json
from dataclasses import dataclass
from functools import partial
from typing import Any

import trio

from supervisor.errors import ExecError
from supervisor.exec import ExecResult, Job, JobOutput
from supervisor.sdk import Context, PastJob

from .confinement import Settings
from .denials import notes_on_denials
from .leftovers import STOPPED_SHOWN, notes_on_leftovers
from .results import JobState

_SEARCHED_BYTES = 8192  # of each end of the output, for signs of a denial


def label_of(command: str, chosen: Settings) -> str:
    """What a later generation needs to describe the job. Its own settings may be others."""
    return f"{json.dumps([chosen.network, chosen.max_memory])}\n{command}"


def _from_label(label: str) -> tuple[str, Settings]:
    first_line, _, command = label.partition("\n")
    try:
        network, max_memory, *_ = json.loads(first_line)
        return command, Settings(network=network, max_memory=max_memory)
    except (ValueError, TypeError):  # an earlier version of this package started it
        return label, Settings()


@dataclass
class LiveJob:
    """A job of this generation, whether or not it has ended."""

    name: str
    job: Job[str]
    command: str
    caller: str | None

    async def read_from(self, cursor: int, max_bytes: int, wait: float = 0) -> JobOutput[str]:
        return await self.job.read_from(cursor, max_bytes=max_bytes, wait=wait)

    async def state(self, ctx: Context) -> JobState:
        state = _running(self.name, self.command, self.job.pid, self.caller)
        # Asked first, since its name may be forgotten while we wait for the rest.
        unsaved = self.name in ctx.jobs and await ctx.job_save_error(self.name)
        ports = await self.job.listening_ports()
        try:
            end = await self.job.poll()
        except ExecError as error:  # one job that cannot be killed must not hide the others
            if error.code != "EXEC_CLEANUP":
                raise
            state.running, state.notes = None, [str(error)]
            return state
        if end is None:
            state.ports = ports
        else:
            await _add_end(state, self, end, ctx.settings)
        if unsaved:
            state.notes.append(
                f"Its output cannot be saved in the state folder ({unsaved}). It can be read now, "
                "but may be lost when the runtime ends or this package is replaced."
            )
        return state


@dataclass
class SavedJob:
    """A job of another generation, as it was when its record was read."""

    name: str
    past: PastJob

    async def read_from(self, cursor: int, max_bytes: int, wait: float = 0) -> JobOutput[str]:
        """It never waits, since only a fresh record could show that the job has ended."""
        read = partial(self.past.read_from, cursor, max_bytes=max_bytes)
        return await trio.to_thread.run_sync(read, abandon_on_cancel=True)

    async def state(self, ctx: Context) -> JobState:
        past = self.past
        command, chosen = _from_label(past.label)
        state = _running(self.name, command, past.pid, past.caller)
        state.running = past.running
        state.notes = [f"This is the saved record of a job from {past.started_at[:19]}Z."]
        if past.running:
            state.notes.append(
                "It still runs under another version or settings of this package, so it can only "
                "be read here, and its ports are not known."
            )
        state.notes += past.notes
        if past.result:
            await _add_end(state, self, past.result, chosen)
        return state


def _running(name: str, command: str, pid: int, caller: str | None) -> JobState:
    return JobState(name, command, pid, True, None, None, None, [], [], [], caller)


async def _add_end(
    state: JobState, job: LiveJob | SavedJob, end: ExecResult[Any], chosen: Settings
) -> None:
    state.running, state.ended = False, end.ended
    state.code, state.signal = end.code, end.signal
    state.stopped = list(end.leftovers[:STOPPED_SHOWN])
    state.notes += notes_on_leftovers(end, "A job ends with its command, so leave out the `&`.")
    output = ""
    if end.sandbox and end.code != 0:
        for cursor in (0, max(end.stdout_bytes - _SEARCHED_BYTES, 0)):
            output += (await job.read_from(cursor, _SEARCHED_BYTES)).data
    state.notes += notes_on_denials(chosen, end, output)
