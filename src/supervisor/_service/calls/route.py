"""The way from a call to the generation that runs it, and the value that comes back."""

import json
import math
from dataclasses import dataclass
from typing import Any

import trio

from supervisor._common import checks, codes
from supervisor._common.outcomes import ArgumentsRefused
from supervisor._service.lifecycle import Deadline
from supervisor._service.packages import Router, Trial
from supervisor._service.workers import Disposable, Generation, ToolCall
from supervisor.errors import SupervisorError

CANARY_START_SECONDS = 5  # then its calls go to the incumbent until it is up


@dataclass(slots=True)
class Route:
    router: Router
    tool: str
    deadline: Deadline
    takes_tools_timeout: bool  # the caller gave none of its own
    is_keyed: bool
    trial: Trial | None = None  # the one that the call is part of, on either side
    was_refused_by_canary: bool = False
    stuck_in: Disposable | None = None  # the generation in which the tool runs on after its call

    def note_stuck(self, generation: Disposable) -> None:
        self.stuck_in, self.deadline.tool_runs_on = generation, True

    async def generation(self) -> Generation:
        """A generation that has the tool. It still takes calls when this returns."""
        name = self.tool.partition(".")[0]
        generation = await self.router.generation_of(name)
        if not self.was_refused_by_canary and (trial := self.router.trial_of(name)):
            self.trial = trial
            if trial.wants(self.tool, generation, is_keyed=self.is_keyed):
                canary = await trial.wait_running(self._patience(generation))
                has_tool = canary and self.tool in canary.tools
                generation = (
                    canary if canary and has_tool else await self.router.generation_of(name)
                )
        info = generation.tools.get(self.tool)
        if info is None:
            hint = checks.suggest(self.tool, generation.tools, "tools")
            raise SupervisorError(codes.NOT_FOUND, f"There is no tool {self.tool!r}. {hint}")
        if self.takes_tools_timeout and info.timeout:
            self.deadline.seconds = info.timeout
        # If the wait has used the time up, the tool must not begin.
        if self.deadline.scope.cancel_called:
            await trio.lowlevel.checkpoint()
        return generation

    def _patience(self, incumbent: Generation) -> float:
        """How long to wait for a canary that is starting, without making the call time out."""
        info = incumbent.tools.get(self.tool)
        if info is None:
            return math.inf
        limit = (self.takes_tools_timeout and info.timeout) or self.deadline.seconds
        return min(CANARY_START_SECONDS, max(limit - self.deadline.elapsed, 0) / 2)

    async def run(self, call: ToolCall) -> tuple[bytes, Generation]:
        """The call stays on its generation, even if that is replaced meanwhile."""
        generation = await self.generation()
        is_canary = generation.state == "canary"
        try:
            return await generation.call(call), generation
        except ArgumentsRefused:
            incumbent = is_canary and await self.router.generation_of(generation.package)
            if not incumbent or incumbent is generation or self.tool not in incumbent.tools:
                raise
        # The tool has not run, so the incumbent can show whether the arguments or the canary erred.
        self.was_refused_by_canary = True
        return await self.run(call)


@dataclass(slots=True)
class CallResult:
    json: bytes
    digest: str  # of the version that gave it
    replayed: bool = False  # the tool did not run for this call

    def value(self) -> Any:
        try:
            return json.loads(self.json.decode())
        except RecursionError:
            message = "The tool ran, but its result is nested too deeply to be read. Flatten it."
            raise SupervisorError(codes.TOO_LARGE, message) from None
