"""A Ray cluster, as the head sees it through its driver. A driver that is lost is replaced."""

import contextlib
import json
import socket
import sys
from collections.abc import AsyncIterator

import trio

from supervisor._common import checks, codes, extras
from supervisor._common.channel import Channel
from supervisor._common.launch import python_command
from supervisor._common.tasks import BackgroundTask, finish_uncancellable
from supervisor._engine import Command, Driver, make_spec
from supervisor._fleet.nodes import Member, Nodes, open_nodes
from supervisor.errors import SupervisorError

_SHORTEST_LEASE, _LONGEST_LEASE = 1, 3600
_CONNECT_SECONDS = 5
_JOIN_SECONDS = 60
_SILENCE_SECONDS = 5  # the driver reports every second
_AGAIN_SECONDS = 1
_EXIT_SECONDS = 5
_OUTPUT_KEPT_BYTES, _OUTPUT_SHOWN_BYTES = 32 * 1024, 500


class RayCluster:
    def __init__(self, address: str, allow_unauthenticated: bool) -> None:
        self.address = address
        self.members: list[Member] = []
        self.problem: str | None = None
        self._endpoint = _endpoint_of(address)
        self._allow_unauthenticated = allow_unauthenticated
        self._engine = Driver(1, None)
        self._channel: Channel | None = None  # to a driver that has joined
        self._streams: list[socket.socket] = []
        self._output = b""
        self._first_try = trio.Event()
        self._has_joined = False
        self._following = trio.CancelScope()
        self._task = BackgroundTask(self._follow, self._first_try.set)

    async def wait_joined(self) -> None:
        await self._first_try.wait()
        if not self._has_joined:
            await self._task.result()

    def connect(self, member: Member, lease: float) -> socket.socket | None:
        if self._channel is None or self.problem:
            return None
        request = json.dumps({"id": member.id, "lease": lease}).encode()
        # If descriptors are short, or the driver has just ended, the caller tries again.
        with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
            ours, theirs = socket.socketpair()
            on_failure.callback(ours.close)
            with theirs:
                socket.send_fds(self._channel.socket, [request], [theirs.fileno()])
            on_failure.pop_all()
            self._streams = [*self._open_streams(), ours]
            return ours
        return None

    def _open_streams(self) -> list[socket.socket]:
        return [stream for stream in self._streams if stream.fileno() >= 0]

    async def aclose(self) -> None:
        self._following.cancel()
        with contextlib.suppress(SupervisorError):  # `wait_joined` has raised it
            await finish_uncancellable(self._task.result)
        await self._engine.aclose()

    async def _follow(self) -> None:
        """Only the first failure to join is an error."""
        with self._following:
            while True:
                try:
                    await self._check_port()
                    await self._run_driver()
                except OSError as error:
                    if not self._has_joined:
                        raise self._unavailable(str(error)) from None
                except SupervisorError as error:
                    if not self._has_joined:
                        raise
                    self.problem = error.message
                await trio.sleep(_AGAIN_SECONDS)

    def _unavailable(self, why: str) -> SupervisorError:
        return SupervisorError(codes.UNAVAILABLE, f"Ray at {self.address} is unavailable: {why}.")

    async def _check_port(self) -> None:
        """Ray itself would go on trying for a quarter of an hour."""
        if self._endpoint:
            try:
                with trio.fail_after(_CONNECT_SECONDS):
                    await (await trio.open_tcp_stream(*self._endpoint)).aclose()
            except (OSError, UnicodeError, trio.TooSlowError):
                raise self._unavailable("nothing answers there") from None

    async def _run_driver(self) -> None:
        arguments = [self.address, str(self._allow_unauthenticated)]
        # Ray puts its driver's folder on the path of every actor, so it gets one with no modules.
        options = {"cwd": "/", "timeout": None, "linger": 0, "grace": 0, "max_bytes": sys.maxsize}
        spec = make_spec(
            python_command("supervisor._fleet.ray_driver", "/nonexistent", arguments),
            options | {"env": {"RAY_AUTH_MODE": "token"}},
        )
        ours, theirs = socket.socketpair()
        channel, gone, self._output = Channel(ours), trio.Event(), b""

        def on_end() -> None:
            channel.stop_receiving()
            gone.set()

        command = Command(spec, on_end, stdio={0: theirs.fileno()}, sink=self._keep_output)
        with theirs, contextlib.closing(channel):
            self._engine.engine.submit(command)
            try:
                await self._listen(channel)
            finally:
                is_healthy, self._channel = self._channel and not self.problem, None
                if is_healthy and self._following.cancel_called:  # it can end its actors in order
                    ours.shutdown(socket.SHUT_WR)
                    with trio.move_on_after(_EXIT_SECONDS, shield=True):
                        await gone.wait()
                self._engine.engine.stop([command], "stopped")
                await finish_uncancellable(gone.wait)

    def _keep_output(self, _stream: int, chunk: bytes) -> None:
        self._output = (self._output + chunk)[-_OUTPUT_KEPT_BYTES:]

    async def _listen(self, channel: Channel) -> None:
        """It ends only by raising."""
        while True:
            with trio.move_on_after(_SILENCE_SECONDS if self._channel else _JOIN_SECONDS):
                self._hear(channel, await channel.receive())
                continue
            silence = self._unavailable("it does not answer")
            # Calls do not pass through Ray's head, so the nodes that still answer are kept.
            if not (self._channel and self._open_streams()):
                raise silence
            self.problem = silence.message

    def _hear(self, channel: Channel, payload: bytes | None) -> None:
        if payload is None:
            # When Ray aborts, its reason comes before a long trace of its C++ stack.
            reason = self._output.partition(b"*** StackTrace")[0][-_OUTPUT_SHOWN_BYTES:]
            words = " ".join(reason.decode(errors="replace").split())
            raise self._unavailable(f"its driver has ended ({words or 'in silence'})")
        message = json.loads(payload)
        if "error" in message:
            raise SupervisorError(*message["error"])
        self.members = [Member(*each) for each in message["members"]]
        self._channel, self.problem, self._has_joined = channel, None, True
        self._first_try.set()


def _endpoint_of(address: object) -> tuple[str, int] | None:
    """Any other address could make Ray start a cluster of its own."""
    if address == "auto":
        return None
    if isinstance(address, str) and address.isprintable() and "/" not in address:
        host, _, port = address.rpartition(":")
        if host and port.isascii() and port.isdigit() and len(port) < 6 and 0 < int(port) < 2**16:
            return host.strip("[]"), int(port)
    raise checks.invalid(f"Ray's address is HOST:PORT, or 'auto', and not {address!r}.")


@contextlib.asynccontextmanager
async def open_ray_nodes(
    address: str, lease: float, allow_unauthenticated: bool
) -> AsyncIterator[Nodes]:
    checks.require_linux()
    if not _SHORTEST_LEASE <= checks.seconds("lease", lease) <= _LONGEST_LEASE:
        raise checks.invalid(
            f"A lease is {_SHORTEST_LEASE} to {_LONGEST_LEASE} seconds, and not {lease:g}."
        )
    checks.flag("allow_unauthenticated", allow_unauthenticated)
    _endpoint_of(address)
    if advice := extras.missing("ray"):
        raise SupervisorError(codes.UNSUPPORTED_PLATFORM, advice)
    cluster = RayCluster(address, allow_unauthenticated)
    try:
        await cluster.wait_joined()
        async with open_nodes(cluster, float(lease)) as nodes:
            yield nodes
    finally:
        await cluster.aclose()
