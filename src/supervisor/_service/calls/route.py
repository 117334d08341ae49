"""The way from a call to the generation that runs it, and the value that comes back."""

import json
import math
from dataclasses import dataclass
from typing import Any

import trio

from supervisor._api.relaying import Relay
from supervisor._common import checks, codes
from supervisor._common.outcomes import ArgumentsRefused, NotBegun
from supervisor._service.lifecycle import Deadline
from supervisor._service.packages import Router, Trial
from supervisor._service.workers import Disposable, Generation, ToolCall
from supervisor.errors import SupervisorError


@dataclass(slots=True)
class Route:
    router: Router
    tool: str
    deadline: Deadline
    takes_tools_timeout: bool  # the caller gave none of its own
    is_keyed: bool
    relay: Relay | None = None
    trial: Trial | None = None  # the one that the call is part of, on either side
    was_refused_by_canary: bool = False
    avoids_canary: bool = False
    stuck_in: Disposable | None = None  # the generation in which the tool runs on after its call

    def note_stuck(self, generation: Disposable) -> None:
        self.stuck_in, self.deadline.tool_runs_on = generation, True

    async def generation(self) -> Generation:
        """A generation that has the tool. It still takes calls when this returns."""
        name = self.tool.partition(".")[0]
        generation = await self.router.generation_of(name)
        # A wrapped server's lists, prompts and resources come from the active version alone.
        is_a_tool = self.relay is None or self.relay.method == "tools/call"
        if is_a_tool and not self.avoids_canary and (trial := self.router.trial_of(name)):
            self.trial = trial
            if self._is_for_canary(trial, generation):
                generation = await self._canary_or_incumbent(trial, generation)
        info = generation.tool_for(self.tool, is_relayed=self.relay is not None)
        if info is None:
            listed = [each.name for each in generation.tools.values() if each.is_listed]
            hint = checks.suggest(self.tool, listed, "tools")
            raise SupervisorError(codes.NOT_FOUND, f"There is no tool {self.tool!r}. {hint}")
        if self.takes_tools_timeout and info.timeout:
            self.deadline.seconds = info.timeout
        # If the wait has used the time up, the tool must not begin.
        if self.deadline.scope.cancel_called:
            await trio.lowlevel.checkpoint()
        return generation

    def _is_for_canary(self, trial: Trial, incumbent: Generation) -> bool:
        if self.relay and self.relay.follows:  # only the server that asked can take the answer
            return self.relay.follows == trial.canary.digest
        return trial.wants(self.tool, incumbent, is_keyed=self.is_keyed)

    async def _canary_or_incumbent(self, trial: Trial, incumbent: Generation) -> Generation:
        ending, patience = trial.generation, math.inf
        if info := incumbent.tools.get(self.tool):
            # Without any wait, a runtime that lives for one call would never try its canary.
            limit = (self.takes_tools_timeout and info.timeout) or self.deadline.seconds
            longest = self.router.catalog.host.timings.canary_start
            patience = min(longest, max(limit - self.deadline.elapsed, 0) / 10)
        elif ending and ending.state == "disposing":  # only its successor can have the tool
            await ending.wait_disposed()
            return await self.generation()
        canary = await trial.wait_running(patience)
        if canary and self.tool in canary.tools:
            return canary
        return await self.router.generation_of(trial.package)

    async def run(self, call: ToolCall) -> tuple[bytes, Generation]:
        """The call stays on its generation, even if that is replaced meanwhile."""
        generation = await self.generation()
        is_canary = generation.state == "canary"
        try:
            return await generation.call(call), generation
        except (NotBegun, ArgumentsRefused) as error:
            if isinstance(error, NotBegun) and generation.state not in ("active", "canary"):
                return await self.run(call)  # it was replaced while the call waited for a node
            incumbent = is_canary and await self.router.generation_of(generation.package)
            if not incumbent or incumbent is generation or self.tool not in incumbent.tools:
                raise
            # The tool has not run. The incumbent can show whether the arguments or the canary
            # erred, and may run on a node where the canary does not.
            self.was_refused_by_canary = isinstance(error, ArgumentsRefused)
        self.avoids_canary = True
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
