"""The fleet, as a trio program sees it."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any, Literal, Unpack, overload

from supervisor._common import checks, limits
from supervisor._engine import MAX_RUNNING, ExecOptions, Limits, StrPath
from supervisor._fleet import CommandQueue, FleetCommand, Nodes, open_ray_nodes
from supervisor._frozen import Frozen
from supervisor._result import ExecResult


class Node(Frozen):
    """A machine of the fleet.

    Attributes:
        name: Its name in Ray, which is its address unless it was started with `--node-name`.
        state: `"ready"`, `"starting"`, `"unreachable"` (it is silent, and its lease may still run),
            `"lost"`, or `"failed"` (it cannot be used). The last two are tried again.
        reason: Why it is not ready, if that is known.
    """

    name: str
    state: str
    reason: str | None


class Fleet:
    """Runs commands on the nodes of a Ray cluster, under trio.

    Get one from `open_fleet`. Any number of tasks may use it at once.
    """

    def __init__(self, nodes: Nodes, max_running: int, max_waiting: int | None) -> None:
        self._nodes = nodes
        self._commands = CommandQueue(nodes, max_running, max_waiting)

    def nodes(self) -> list[Node]:
        """Each node as it was last seen, in the order of their names. It never waits."""
        return describe(self._nodes)

    @overload
    async def exec(
        self,
        argv: Sequence[StrPath],
        *,
        node: str | None = None,
        text: Literal[True] = True,
        **options: Unpack[ExecOptions],
    ) -> ExecResult[str]: ...

    @overload
    async def exec(
        self,
        argv: Sequence[StrPath],
        *,
        node: str | None = None,
        text: Literal[False],
        **options: Unpack[ExecOptions],
    ) -> ExecResult[bytes]: ...

    @overload
    async def exec(
        self,
        argv: Sequence[StrPath],
        *,
        node: str | None = None,
        text: bool,
        **options: Unpack[ExecOptions],
    ) -> ExecResult[Any]: ...

    async def exec(
        self, argv: Sequence[StrPath], *, node: str | None = None, **options: Any
    ) -> ExecResult[Any]:
        """Run a program on a node, and return once every process that it started there is gone.

        They are also gone when this raises or is cancelled. It never runs a command a second time.

        Args:
            argv: The program and its arguments. No shell is involved.
            node: The name of the node to run it on. The default is the least busy one.
            **options: Those of `supervisor.exec`, except `pass_fds`. Paths are the node's, and so
                are the folder and the environment that the command inherits. A stream that is
                `"inherit"`, `"tee"`, an open file or a descriptor is relayed from this process.

        Returns:
            How the command ended, its output, and its `node`.

        Raises:
            SupervisorError: `INVALID_ARGUMENT` for a bad option, or `NOT_FOUND` for a wrong node.
            ExecError: What `supervisor.exec` raises, or one of these codes.

                - `UNAVAILABLE`: no node could take it, so it did not start. Or a relayed stream
                  could not be read or written, and then the error names that `stream`.
                - `NODE_LOST`: its node died or was cut off, so how far it got is not known. This is
                  raised only once the lease has stopped it, and takes the place of a cancellation.
        """
        return await self._commands.run(FleetCommand(argv, options, node))


def describe(nodes: Nodes) -> list[Node]:
    in_order = sorted(nodes, key=lambda node: node.name)
    return [Node(node.name, node.state, node.reason) for node in in_order]


def nodes_of(fleet: object) -> Nodes:
    """For a runtime."""
    if not isinstance(fleet, Fleet):
        raise checks.invalid(
            f"fleet must come from `supervisor.fleet.open_fleet`, and is a {type(fleet).__name__}."
        )
    return fleet._nodes


@contextlib.asynccontextmanager
async def open_fleet(
    address: str,
    lease: float = limits.LEASE_SECONDS,
    *,
    allow_unauthenticated: bool = False,
    max_running: int = MAX_RUNNING,
    max_waiting: int | None = limits.WAITING_COMMANDS,
) -> AsyncIterator[Fleet]:
    """Join a Ray cluster for the length of an `async with` block. It needs the `ray` extra.

    It uses every node that offers CPUs, and those that join later. Leaving the block stops every
    command that still runs, and waits until they are gone.

    Args:
        address: Ray's `HOST:PORT`, or `"auto"`. This machine must be a node of the cluster.
        lease: How many seconds a node may go on working without word from this process.
        allow_unauthenticated: Accept a cluster that does not use Ray's token authentication.
        max_running: How many commands may run at once on each node. Further ones wait in order.
        max_waiting: How many commands may wait. Further ones get `BUSY`. `None` sets no limit.

    Yields:
        The fleet, once each node is ready or has failed.

    Raises:
        SupervisorError: `INVALID_ARGUMENT` for a bad argument or a cluster with no token,
            `UNSUPPORTED_PLATFORM` for a missing extra or a mismatch of Python, Ray or this project,
            or `UNAVAILABLE` if Ray cannot be reached.
        ExecError: On leaving the block, `EXEC_CLEANUP` if a process could not be killed.
    """
    checked = Limits(max_running, max_waiting, 0)
    async with open_ray_nodes(address, lease, allow_unauthenticated) as nodes:
        yield Fleet(nodes, checked.max_running, checked.max_waiting)
