"""Run commands on the machines of a Ray cluster from ordinary synchronous code.

The fleet has a thread of its own, which keeps the nodes' leases while the caller is busy.
"""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from supervisor._common import limits
from supervisor._common.coroutines import run_without_loop
from supervisor._engine import MAX_RUNNING, ExecOptions, StrPath
from supervisor._result import ExecResult
from supervisor.fleet._fleet import Node
from supervisor.fleet._threaded import FleetThread

# Elsewhere the import must succeed, so that opening can say what is wrong.
if TYPE_CHECKING or sys.platform == "linux":
    from supervisor._engine import BlockingWaiter

__all__ = ["BlockingFleet", "open_fleet"]


class BlockingFleet:
    """Runs commands on the nodes of a Ray cluster. Its `exec` blocks.

    Get one from `open_fleet`. Any number of threads may share it, but a forked child may not.
    """

    def __init__(self, thread: FleetThread) -> None:
        self._thread = thread

    def nodes(self) -> list[Node]:
        """Each node as it was last seen, in the order of their names. It never waits."""
        return self._thread.nodes()

    @overload
    def exec(
        self,
        argv: Sequence[StrPath],
        *,
        node: str | None = None,
        text: Literal[True] = True,
        **options: Unpack[ExecOptions],
    ) -> ExecResult[str]: ...

    @overload
    def exec(
        self,
        argv: Sequence[StrPath],
        *,
        node: str | None = None,
        text: Literal[False],
        **options: Unpack[ExecOptions],
    ) -> ExecResult[bytes]: ...

    @overload
    def exec(
        self,
        argv: Sequence[StrPath],
        *,
        node: str | None = None,
        text: bool,
        **options: Unpack[ExecOptions],
    ) -> ExecResult[Any]: ...

    def exec(
        self, argv: Sequence[StrPath], *, node: str | None = None, **options: Any
    ) -> ExecResult[Any]:
        """Run a program on a node, as `supervisor.fleet.Fleet.exec` does.

        Ctrl-C stops the command, and `KeyboardInterrupt` is raised once its processes are gone
        there. A second Ctrl-C skips the rest of the grace.
        """
        return run_without_loop(self._thread.exec(argv, options, node, BlockingWaiter()))


@contextlib.contextmanager
def open_fleet(
    address: str,
    lease: float = limits.LEASE_SECONDS,
    *,
    allow_unauthenticated: bool = False,
    max_running: int = MAX_RUNNING,
    max_waiting: int | None = limits.WAITING_COMMANDS,
) -> Iterator[BlockingFleet]:
    """Join a Ray cluster for the length of a `with` block.

    The arguments and the errors are those of `supervisor.fleet.open_fleet`.
    """
    thread = FleetThread(address, lease, allow_unauthenticated, max_running, max_waiting)
    try:
        run_without_loop(thread.open(BlockingWaiter()))
        yield BlockingFleet(thread)
    finally:
        run_without_loop(thread.close(BlockingWaiter()))
