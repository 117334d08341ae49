"""The way from a call to the generation that runs it, and the value that comes back."""

import json
from dataclasses import dataclass
from typing import Any

import trio

from supervisor._common import checks, codes
from supervisor._service.lifecycle import Deadline
from supervisor._service.packages import Router
from supervisor._service.workers import Disposable, Generation
from supervisor.errors import SupervisorError


@dataclass(slots=True)
class Route:
    router: Router
    tool: str
    deadline: Deadline
    takes_tools_timeout: bool  # the caller gave none of its own
    stuck_in: Disposable | None = None  # the generation in which the tool runs on after its call

    def note_stuck(self, generation: Disposable) -> None:
        self.stuck_in, self.deadline.tool_runs_on = generation, True

    async def generation(self) -> Generation:
        """The active generation, which has the tool. It is still active when this returns."""
        generation = await self.router.generation_of(self.tool.partition(".")[0])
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
