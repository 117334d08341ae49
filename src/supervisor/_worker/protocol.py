"""What the runtime and a worker say to each other."""

import contextlib
import dataclasses
import json
import os
import signal
from typing import Any, Literal

import msgspec

from supervisor._common.limits import (
    ERROR_CHARACTERS,
    ERROR_DETAILS_BYTES,
    abridged,
    nests_too_deeply,
)
from supervisor._common.outcomes import NothingDone
from supervisor._engine import Outcome, Spec
from supervisor._result import result_from_fields
from supervisor.errors import ExecError, SupervisorError

# The id under which `activate` runs its commands; calls count up from it.
ACTIVATION = 0

# Whose fault a failure to start is. A missing library is the host's once a version has served.
Blame = Literal["package", "library", "host"]

# "read" answers with the arguments in their canonical form, and runs nothing of the tool.
# "reconcile" answers with the value of a receipt for these arguments, or with `NO_RECEIPT`.
Step = Literal["run", "read", "reconcile"]
NO_RECEIPT = b""

# Answered with `Blocked`. It reaches the worker's whole process group, where others ignore it.
WHAT_BLOCKS = int(signal.SIGURG)

_CODE_CHARACTERS = 200


def _details_json(details: dict[str, Any]) -> str:
    with contextlib.suppress(RecursionError):
        text = json.dumps(dict(details), default=repr, allow_nan=False)
        if len(text) <= ERROR_DETAILS_BYTES and not nests_too_deeply(text.encode()):
            return text
    return '{"details_left_out": true}'


class Fault(msgspec.Struct):
    """A `SupervisorError` in transit, bounded so that every door can pass it on."""

    code: str
    message: str
    details: str  # JSON
    of_command: bool
    result: dict[str, Any] | None
    nothing_done: bool = False  # the tool's own word for it

    @classmethod
    def of(cls, error: SupervisorError) -> "Fault":
        result = None
        if isinstance(error, ExecError) and error.result:
            result = dataclasses.asdict(error.result)
            result["argv"] = [os.fsencode(item) for item in error.result.argv]
        # A file name that is not UTF-8 must not cost the whole message.
        message = abridged(str(error.message), ERROR_CHARACTERS).encode(errors="backslashreplace")
        return cls(
            abridged(str(error.code), _CODE_CHARACTERS),
            message.decode(),
            _details_json(error.details),
            isinstance(error, ExecError),
            result,
        )

    def error(self) -> SupervisorError:
        error = SupervisorError(self.code, self.message)
        if self.nothing_done:
            error = NothingDone(self.message)
        if self.of_command:
            result = result_from_fields(self.result) if self.result else None
            error = ExecError(self.code, self.message, result)
        error.details = json.loads(self.details)
        return error


class ToolInfo(msgspec.Struct, frozen=True):
    """One tool of a package, as its signature and docstring describe it."""

    name: str  # package.tool
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None
    timeout: float | None
    read_only: bool
    idempotent: bool
    reconciles: bool


class _Message(msgspec.Struct, tag=True, array_like=True):
    pass


class Load(_Message):
    package: str
    source: bytes
    workspace: bytes


class RunTool(_Message):
    id: int
    tool: str
    arguments: bytes  # a JSON object
    texts: list[tuple[str, str]]  # name=value pairs, to be read by the tool's own types
    env: dict[bytes, bytes]
    key: str | None = None
    step: Step = "run"
    lenient: bool = False


class Cancel(_Message):
    id: int


class CommandEnded(_Message):
    id: int
    outcome: Outcome | None
    fault: Fault | None


class JobAnswer(_Message):
    id: int
    value: Any
    outcome: Outcome | None
    fault: Fault | None


class Ping(_Message):
    pass


class Dispose(_Message):
    pass


class Hello(_Message):
    """Sent before any package code runs, so a failure before it is not the package's."""

    pid: int
    release: str


class Ready(_Message):
    tools: list[ToolInfo]


class Pong(_Message):
    pass


class Blocked(_Message):
    """This tool's code was running when the signal `WHAT_BLOCKS` arrived."""

    tool: str


class LoadFailed(_Message):
    cause: str
    blame: Blame


class RunCommand(_Message):
    id: int
    call: int
    spec: Spec


class StopCommand(_Message):
    id: int
    call: int


class StartJob(_Message):
    """Answered with the pid. Its `id` names the job from then on."""

    id: int
    call: int
    name: str | None  # given if its generation, not its call, is to own it
    spec: Spec


class AskJob(_Message):
    id: int
    job: int
    op: Literal[
        "read", "write", "close_stdin", "signal", "wait", "stop", "poll", "ports", "wait_for_port"
    ]
    arguments: list[Any]


class Withdraw(_Message):
    """Nobody waits any more for the answer to this `AskJob`, or will ask of this job again."""

    id: int


class ReportProgress(_Message):
    call: int
    done: float | None
    total: float | None
    message: str | None


class ToolAnswer(_Message):
    """A handler has ended. With neither a value nor a fault, it was cancelled."""

    call: int
    value: bytes | None  # JSON
    fault: Fault | None


ToWorker = Load | RunTool | Cancel | CommandEnded | JobAnswer | Ping | Dispose
ToRuntime = (
    Hello
    | Ready
    | Pong
    | Blocked
    | LoadFailed
    | RunCommand
    | StopCommand
    | StartJob
    | AskJob
    | Withdraw
    | ReportProgress
    | ToolAnswer
)

encode = msgspec.msgpack.Encoder().encode
decode_for_worker = msgspec.msgpack.Decoder(ToWorker).decode
decode_for_runtime = msgspec.msgpack.Decoder(ToRuntime).decode
