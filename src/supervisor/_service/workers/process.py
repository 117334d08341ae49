"""A worker as a process: it runs under a keeper like any command, and takes no command slot."""

import socket
import sys
from dataclasses import dataclass
from typing import Literal

import trio

from supervisor._common import codes
from supervisor._common.channel import Channel
from supervisor._common.launch import WORKER_MODULE, python_command
from supervisor._common.masking import Mask
from supervisor._engine import Command, SharedNetwork, make_spec, result_or_raise
from supervisor._service.workers.host import WorkerHost
from supervisor._service.workers.program import Program
from supervisor._worker import protocol
from supervisor.errors import ExecError, SupervisorError

_OUTPUT_KEPT_BYTES = 16 * 1024
_TAIL_BYTES = 1500
_GRACE_SECONDS = 1
_SENT_FROM_OUTSIDE = ("SIGKILL", "SIGTERM")


@dataclass(frozen=True)
class Failure:
    """Why a generation ended against our will, and whose fault that is.

    kind:
        "start": the version cannot start.
        "crash": it died, and may do better next time.
        "library": something that it needs is not installed.
        "settings": the stored settings do not fit its class.
        "host": the machine failed, which says nothing of the version.
        "crowded": it failed beside other starts or lingering processes, which may be the cause.
    """

    kind: Literal["start", "crash", "library", "settings", "host", "crowded"]
    cause: str
    code: str = codes.UNAVAILABLE  # for those who waited for it, if the fault is the host's
    timed_out: bool = False
    # Why the version must be replaced, if a fleet has seen it crash often enough to know.
    verdict: str | None = None


class WorkerProcess:
    """Making one starts the worker. It raises `SupervisorError` if that cannot even be tried."""

    def __init__(self, host: WorkerHost, program: Program, mask: Mask) -> None:
        package = program.package
        self.mask = mask  # of its secrets, for all that comes from it
        self.gone = trio.Event()  # set when it, and all that it spawned by itself, has ended
        self.package = package
        self.network = SharedNetwork()  # for the commands that it asks for
        self.pid: int | None = None  # known once it has said hello, before any package code runs
        self._host = host
        self._output = b""
        self._held_back: dict[int, bytes] = {}  # by stream: what may be the beginning of a secret
        self._killed = False
        location = host.location
        # The arguments are only a label, by which `status` and `ps` tell whose worker this is.
        label = [location.state, package, program.digest]
        argv = python_command(WORKER_MODULE, location.workspace, label, program.python)
        options = {
            "cwd": location.workspace,
            "timeout": None,
            "linger": 0,
            "grace": _GRACE_SECONDS,
            "max_bytes": sys.maxsize,
        }
        spec = make_spec(argv, options)
        try:
            ours, self._worker_end = socket.socketpair()
        except OSError as error:
            raise SupervisorError(codes.UNAVAILABLE, f"Cannot start a worker: {error}.") from None
        self.channel = Channel(ours)
        self.command = Command(
            spec,
            self._on_ended,
            takes_slot=False,
            stdio={0: self._worker_end.fileno()},
            sink=self._on_output,
        )
        host.driver.engine.submit(self.command)

    def send(self, message: protocol.ToWorker) -> None:
        if not self._killed:
            self.channel.send(protocol.encode(message))

    def greeted(self, pid: int) -> None:
        self.pid = pid
        self._worker_end.close()  # from now on, its death reads as end of file

    def ask_what_blocks(self) -> None:
        """By a signal, since it reads no message while its event loop is blocked."""
        if keeper := self._host.driver.engine.keeper_of(self.command):
            keeper.signal(protocol.WHAT_BLOCKS)

    def kill(self) -> None:
        """It is told nothing more, so no handler acts on the end of a command that we stopped."""
        self._killed = True
        self._host.driver.engine.stop([self.command], "stopped")

    def _on_output(self, stream: int, chunk: bytes) -> None:
        masked, self._held_back[stream] = self.mask.split(self._held_back.get(stream, b"") + chunk)
        self._keep_output(masked)

    def _keep_output(self, chunk: bytes) -> None:
        if not chunk:
            return
        self._output = (self._output + chunk)[-_OUTPUT_KEPT_BYTES:]
        self._host.write_output(self.package, chunk)

    def _on_ended(self) -> None:
        self._keep_output(self.mask(b"".join(self._held_back.values())))
        self._host.note_ended(self.command, self.mask)
        self._worker_end.close()
        self.network.close()
        self.channel.stop_receiving()
        self.gone.set()

    def explain_death(self, *, was_ready: bool) -> Failure:
        """Why it is gone, when we did not ask it to go."""
        end = self.command.end
        assert end
        try:
            if isinstance(end, ExecError):
                raise end
            result = result_or_raise(self.command.spec, end)
        except ExecError as error:
            if error.code == codes.EXEC_DISPOSED:
                return Failure("crash", "its worker closed its connection to the runtime")
            if error.code == codes.EXEC_KEEPER_LOST:
                return Failure("host", "its worker was stopped, because its keeper was killed")
            return Failure("host", f"its worker could not be kept running: {error.message}")
        how = f"was killed by {result.signal}" if result.signal else f"exited with {result.code}"
        cause = f"its worker {how}"
        if words := _output_tail(self._output):
            cause += f". Its last output:\n{words}"
        if was_ready or result.signal in _SENT_FROM_OUTSIDE:
            return Failure("crash", cause)
        return Failure("host" if self.pid is None else "start", cause)


def _output_tail(output: bytes) -> str:
    # Since Python 3.14 a long C stack follows a crash's Python frames, which matter more.
    crash = output.rfind(b"Fatal Python error")
    words = output[-_TAIL_BYTES:] if crash < 0 else output[crash:][:_TAIL_BYTES]
    return words.decode(errors="replace").strip()
