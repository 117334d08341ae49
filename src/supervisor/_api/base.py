"""What every operation is declared with."""

import functools
import inspect
import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, Generic, ParamSpec, TypeVar, overload

from supervisor._api.records import Record, fields_of
from supervisor._common import codes
from supervisor._common.coroutines import run_without_loop
from supervisor._common.documents import Document
from supervisor._version import VERSION
from supervisor.errors import SupervisorError

P = ParamSpec("P")
T = TypeVar("T")
ReplyT = TypeVar("ReplyT", bound=Record)

REQUEST_TYPES: dict[str, type["Request[Any]"]] = {}


class Request(Record, Generic[ReplyT]):
    """Declares an operation: `class StopRequest(Request[Halted], op="stop")`.

    Making one checks its types, so nothing that handles a request has to.
    """

    op: ClassVar[str]
    reply_type: ClassVar[Any]
    # Whether a client that cancels it waits until the runtime has cleaned up after it.
    waits_when_cancelled: ClassVar[bool] = False

    def __init_subclass__(cls, op: str) -> None:
        super().__init_subclass__()
        cls.op = op
        [cls.reply_type] = typing.get_args(vars(cls)["__orig_bases__"][0])
        REQUEST_TYPES[op] = cls

    def __post_init__(self) -> None:
        self.check_types()

    @property
    def reports_kept(self) -> int:
        """A slow `on_progress` loses older reports, but never the answer, which comes last."""
        return 64

    def undo(self, result: Document | None) -> "Request[Any] | None":
        """The request that reverses this one once it is cancelled, if `waits_when_cancelled`.

        `result` is given if the runtime had already answered.
        """
        return None


class Done(Record):
    """The reply of an operation that has nothing to tell."""


def parse_request(op: object, params: object) -> Request[Any]:
    """The request that a client has sent.

    Unknown parameters are refused, not ignored: a later release's may be what makes a call safe.
    """
    kind = REQUEST_TYPES.get(op) if isinstance(op, str) else None
    if kind is None or not isinstance(params, dict):
        raise _unknown_request("")
    known, required = _field_names(kind.op)
    if not params.keys() <= known:
        raise _unknown_request(f" (it takes no {min(params.keys() - known)!r})")
    if not params.keys() >= required:
        raise _unknown_request(f" (it needs {min(required - params.keys())!r})")
    return kind.from_json(params)


@functools.cache
def _field_names(op: str) -> tuple[set[str], set[str]]:
    """Those of all fields, and those of the required ones."""
    fields = fields_of(REQUEST_TYPES[op])
    return {each.name for each in fields}, {each.name for each in fields if each.is_required}


def _unknown_request(detail: str) -> SupervisorError:
    return SupervisorError(
        codes.UNAVAILABLE,
        f"This runtime, of release {VERSION}, does not know that request{detail}. Restart it, or "
        "use a client of its release.",
    )


class Requester(ABC):
    """Whatever can send a request: a `Runtime`, or a client. The public methods are built on it."""

    @abstractmethod
    async def _request(self, request: Request[ReplyT]) -> ReplyT: ...

    @abstractmethod
    async def _read_files(self, read: Callable[[], T]) -> T:
        """Call `read` where a slow disk holds up no event loop."""


class Blocking:
    """A `Requester` that also inherits from this gets a blocking form of every public method.

    Its `_request` must block where others would suspend.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, function in inspect.getmembers(cls, inspect.iscoroutinefunction):
            if not name.startswith("_"):
                setattr(cls, name, _blocking_form(function))


def _blocking_form(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    @functools.wraps(function)
    def block(*arguments: P.args, **keywords: P.kwargs) -> T:
        return run_without_loop(function(*arguments, **keywords))

    return block


if TYPE_CHECKING:

    class method(Generic[P, T]):
        """Tells a type checker what `Blocking` does to a public method. It does nothing else."""

        def __init__(
            self, function: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]
        ) -> None: ...

        @overload
        def __get__(self, instance: Blocking, owner: type) -> Callable[P, T]: ...

        @overload
        def __get__(self, instance: object, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...

        def __get__(self, instance: object, owner: type) -> Any: ...

else:

    def method(function):
        return function
