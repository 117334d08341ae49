"""Runs one command on a node of a fleet: our signals stop it, and its output is ours."""

import signal
from collections.abc import AsyncIterator, Sequence
from typing import Any

import trio

from supervisor._common import codes
from supervisor._fleet import CommandQueue, FleetCommand, Nodes, fleet_is_closed, open_ray_nodes
from supervisor.cli._fleet_options import FleetChoice
from supervisor.errors import ExecError, SupervisorError
from supervisor.exec import ExecResult


class NodeRelay:
    """What `Relay` is for a command on this machine."""

    def __init__(self, fleet: FleetChoice, node: str | None, *, relays: bool) -> None:
        self.interruption: int | None = None
        self._fleet = fleet
        self._node = node
        self._relays = relays
        self._nodes: Nodes | None = None

    def run(self, argv: Sequence[str], options: dict[str, Any]) -> ExecResult[Any]:
        command = FleetCommand(argv, options, self._node, shows_captured=self._relays)
        command.options["shell_fallback"] = True
        end = trio.run(self._run, command)
        if isinstance(end, ExecError) and end.details.get("errno") == "EPIPE":
            self.interruption = self.interruption or signal.SIGPIPE
            raise ExecError(codes.EXEC_DISPOSED, end.message)
        if isinstance(end, SupervisorError):
            raise end
        return end

    async def _run(self, command: FleetCommand) -> ExecResult[Any] | SupervisorError:
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
        end: ExecResult[Any] | SupervisorError = fleet_is_closed()
        with trio.open_signal_receiver(signal.SIGQUIT, *heeded) as signals:
            async with trio.open_nursery() as watcher:
                watcher.start_soon(self._heed, signals, watcher.cancel_scope)
                try:
                    async with open_ray_nodes(*self._fleet) as self._nodes:
                        end = await CommandQueue(self._nodes, 1, None).run(command)
                except SupervisorError as error:
                    end = error
                watcher.cancel_scope.cancel()
        return end

    async def _heed(self, signals: AsyncIterator[int], joining: trio.CancelScope) -> None:
        async for number in signals:
            self.interruption = self.interruption or number
            if self._nodes:
                self._nodes.begin_closing()  # unlike a cancellation, this leaves it a result
            else:
                joining.cancel()
