"""The node's end of `fleet.exec`. `commands` is the head's."""

import contextlib
import sys
from functools import partial
from typing import Any, NamedTuple

import trio

from supervisor._engine import Driver, spec_of
from supervisor._fleet.agent import Agent, Handler, NodeTask
from supervisor._fleet.node_streams import NodeStreams, Routes
from supervisor._fleet.session import Close
from supervisor._result import ExecResult
from supervisor.errors import ExecError


class RunCommand(NamedTuple):
    node: str
    argv: tuple[bytes, ...]
    options: dict[str, Any]  # checked, but the folder and the environment are for the node to add
    routes: Routes | None = None


class CommandRunner:
    """The head has counted the slots, so its engine sets no limit of its own."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._driver = Driver(sys.maxsize, None, lease=agent.lease)
        self.handlers: dict[type, Handler] = {RunCommand: self._run, Close: self._close}

    async def _run(self, request: RunCommand, task: NodeTask) -> ExecResult[Any] | None:
        task.end_grace = partial(self._driver.end_grace, trio.lowlevel.current_task())
        try:
            result = await self._run_unless_cancelled(request, task)
        except ExecError as error:
            error.details["node"] = request.node
            error.result = _on_node(error.result, request.node)
            raise
        return _on_node(result, request.node)

    async def _run_unless_cancelled(
        self, request: RunCommand, task: NodeTask
    ) -> ExecResult[Any] | None:
        if request.routes:
            streams = NodeStreams(self._driver, task, request.routes)
            async with streams.relaying(request.options):  # also while it is being stopped
                with task.scope:
                    return await streams.run(request.argv, request.options)
        else:
            with task.scope:
                return await self._driver.run(spec_of(request.argv, request.options))
        return None

    async def _close(self, _: Close, task: NodeTask) -> None:
        task.end_grace = partial(self._driver.end_grace, trio.lowlevel.current_task())
        try:
            await self._driver.aclose()
        finally:
            await self._agent.end_all_but(task)

    async def aclose(self) -> None:
        with contextlib.suppress(ExecError):  # nobody is left to tell
            await self._driver.aclose()


def _on_node(result: ExecResult[Any] | None, node: str) -> ExecResult[Any] | None:
    return None if result is None else result.__replace__(node=node)
