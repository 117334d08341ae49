"""The messages between the runtime and a worker.

Each is a msgspec struct, sent as MessagePack in one frame of a `Channel`. A call that runs one
command looks like this, where `>` goes to the worker and `<` comes from it:

    < Hello      > Load          < Ready, or LoadFailed
    > RunTool    < RunCommand    > CommandEnded    < ToolAnswer
    > Dispose

A package with settings sends `WantSettings` before it is ready, and gets `Configure`.

Many calls and commands are under way at once, so messages carry ids. The runtime numbers the calls,
and the worker numbers its commands, jobs and questions about jobs. A request for a command names
its call, which is how the runtime knows what to end when that call does.

Arguments and results stay JSON bytes inside a message. They are checked once, against the tool's
types and the size limits, and can then be stored or passed on as they are.
"""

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
from supervisor._common.outcomes import ArgumentsRefused, NothingDone
from supervisor._common.wrapping import Wrap
from supervisor._engine import Outcome, Spec
from supervisor._result import result_from_fields
from supervisor.errors import ExecError, SupervisorError

# The call id under which `activate` runs its commands. Real calls get higher ones.
ACTIVATION = 0

# Who is at fault when a version fails to start. A missing library or a wrong setting counts against
# the version only if it has never served, which the runtime decides.
Blame = Literal["package", "library", "settings", "host"]

# As in `_common.manifest`, whose import would slow every worker's start.
Loop = Literal["trio", "asyncio"]

# "run" runs the tool. The other two steps are for keyed calls:
# "read" answers with the arguments in their canonical form, and does not run the tool.
# "reconcile" answers with the value of a receipt for these arguments, or with `NO_RECEIPT`.
Step = Literal["run", "read", "reconcile"]
NO_RECEIPT = b""

# A wrapped server has a tool of this name, which is never listed. It takes the relayed requests
# that name no other.
ANY_NAME = "(any)"

# The worker answers this signal with `Blocked`. It is sent to the worker's whole process group, so
# it has to be one that processes ignore by default.
WHAT_BLOCKS = int(signal.SIGURG)

_CODE_CHARACTERS = 200


def _details_json(details: dict[str, Any]) -> str:
    with contextlib.suppress(RecursionError):
        text = json.dumps(dict(details), default=repr, allow_nan=False)
        if len(text) <= ERROR_DETAILS_BYTES and not nests_too_deeply(text.encode()):
            return text
    return '{"details_left_out": true}'


class Fault(msgspec.Struct):
    """A `SupervisorError` in transit. Its size is limited, so that every client can receive it."""

    code: str
    message: str
    details: str  # JSON
    of_command: bool
    result: dict[str, Any] | None
    nothing_done: bool = False  # the tool raised `NothingDone`
    refused_arguments: bool = False

    @classmethod
    def of(cls, error: SupervisorError) -> "Fault":
        result = None
        if isinstance(error, ExecError) and error.result:
            result = dataclasses.asdict(error.result)
            for each in (result, *result["stages"]):
                each["argv"] = [os.fsencode(item) for item in each["argv"]]
                for name in ("write", "read_only", "hide") if each["sandbox"] else ():
                    each["sandbox"][name] = [*map(os.fsencode, each["sandbox"][name])]
        # The message may quote a file name that is not UTF-8, which could not be sent as it is.
        message = abridged(str(error.message), ERROR_CHARACTERS).encode(errors="backslashreplace")
        return cls(
            abridged(str(error.code), _CODE_CHARACTERS),
            message.decode(),
            _details_json(error.details),
            isinstance(error, ExecError),
            result,
            refused_arguments=isinstance(error, ArgumentsRefused),
        )

    def error(self) -> SupervisorError:
        error = SupervisorError(self.code, self.message)
        if self.nothing_done:
            error = NothingDone(self.message)
        if self.refused_arguments:
            error = ArgumentsRefused(self.code, self.message)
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
    in_thread: bool = False  # it is a plain `def`, which cannot be interrupted
    lookup_in_thread: bool = False
    mcp: dict[str, Any] | None = None  # as a wrapped server describes it

    @property
    def is_listed(self) -> bool:
        return self.name.partition(".")[2] != ANY_NAME

    def needs_thread(self, step: Step) -> bool:
        return self.lookup_in_thread if step == "reconcile" else step == "run" and self.in_thread


class _Message(msgspec.Struct, tag=True, array_like=True):
    pass


class Load(_Message):
    package: str
    workspace: bytes
    state: bytes
    source: bytes = b""  # of a one-file package
    folder: bytes | None = None  # in which a folder package has been unpacked, under its name
    loop: Loop = "trio"
    has_environment: bool = False  # the interpreter is that of its own dependencies
    jobs: bytes = b""  # the folder that has the records of this package's jobs
    on_demand: bool = False  # the runtime ends with its last client
    wrap: Wrap | None = None


class Configure(_Message):
    values: str  # a JSON object, with those of the wanted settings that are set


class RunTool(_Message):
    id: int
    tool: str
    arguments: bytes  # a JSON object
    texts: list[tuple[str, str]]  # name=value pairs, to be read by the tool's own types
    env: dict[bytes, bytes]
    key: str | None = None
    step: Step = "run"
    lenient: bool = False
    call_id: str | None = None  # in the record of calls
    caller: str | None = None
    relay: bytes | None = None  # a `Relay` as JSON


class ClientAnswer(_Message):
    """To a request that a wrapped server has sent through this call."""

    call: int
    message: bytes  # JSON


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
    """Sent before any package code runs, so a failure before it is not the package's fault."""

    pid: int
    release: str


class WantSettings(_Message):
    """The runtime begins to mask the secrets before it answers, so none can be printed sooner."""

    keys: list[str] | None  # `None` asks for all
    secret_keys: list[str]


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
    """The answer is a `JobAnswer` with the pid. From then on, this `id` names the job."""

    id: int
    call: int
    name: str | None  # a job with a name belongs to the generation, and not to its call
    spec: Spec
    label: str = ""  # for the record of a job with a name


class AskJob(_Message):
    id: int
    job: int
    op: Literal[
        "read",
        "write",
        "close_stdin",
        "signal",
        "wait",
        "stop",
        "poll",
        "ports",
        "wait_for_port",
        "save_error",
    ]
    arguments: list[Any]


class Withdraw(_Message):
    """The worker no longer wants the answer to this `AskJob`, or has let go of this job."""

    id: int


class ReportProgress(_Message):
    call: int
    done: float | None
    total: float | None
    message: str | None


class Relayed(_Message):
    """What a wrapped server says to the client of a call, or without one to all its clients."""

    call: int | None
    message: bytes  # JSON
    tools: list[ToolInfo] | None = None  # if it says that they have changed


class ToolAnswer(_Message):
    """A tool has ended. If there is neither a value nor a fault, it was cancelled."""

    call: int
    value: bytes | None  # JSON
    fault: Fault | None


ToWorker = (
    Load | Configure | RunTool | Cancel | CommandEnded | JobAnswer | ClientAnswer | Ping | Dispose
)
ToRuntime = (
    Hello
    | WantSettings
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
    | Relayed
    | ToolAnswer
)

encode = msgspec.msgpack.Encoder().encode
decode_for_worker = msgspec.msgpack.Decoder(ToWorker).decode
decode_for_runtime = msgspec.msgpack.Decoder(ToRuntime).decode
