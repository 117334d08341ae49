"""How a request finds the method that implements it, and what that method knows of the caller."""

import enum
import functools
import inspect
import os
import pwd
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from supervisor._api import ReplyT, Request, calls
from supervisor._engine import host_environment

S = TypeVar("S")

OnProgress = Callable[[calls.Progress], None]


class Caller:
    """One source of requests: a client of the socket, or the program that opened a `Runtime`."""

    def __init__(self, via: str, *, brings_environment: bool = False) -> None:
        self.via = via  # "cli", "mcp", "http" or "python"
        self.brings_environment = brings_environment
        self.env: dict[bytes, bytes] = {}
        self.unconfirmed_tokens: set[str] = set()  # of holds that end if this caller leaves

    @property
    def actor(self) -> str:
        """Its name in the history."""
        return f"{_user_name(os.geteuid())} via {self.via}"

    def environment(self) -> dict[bytes, bytes]:
        """For the commands of its calls."""
        return self.env if self.brings_environment else host_environment()


@functools.cache
def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"


@dataclass(slots=True)
class RequestContext:
    caller: Caller
    on_progress: OnProgress | None = None


class RunsAs(enum.Enum):
    CHANGE = enum.auto()  # see `Lifecycle.run_change`
    REMEDY = enum.auto()  # a change that the limit on changes does not refuse
    PLAIN = enum.auto()  # in its caller's task; the method itself decides what to refuse


@dataclass(frozen=True)
class Handler:
    method: Callable[[Any, RequestContext], Awaitable[Any]]
    runs_as: RunsAs


_Method = Callable[[S, Any, RequestContext], Awaitable[ReplyT]]


def implements(
    request_type: type[Request[ReplyT]], runs_as: RunsAs = RunsAs.PLAIN
) -> Callable[[_Method[S, ReplyT]], _Method[S, ReplyT]]:
    """Marks the method that handles a request. A type checker holds it to the reply's type."""

    def mark(method: _Method[S, ReplyT]) -> _Method[S, ReplyT]:
        vars(method)["implements"] = request_type, runs_as
        return method

    return mark


def handlers_of(*objects: object) -> dict[type[Request[Any]], Handler]:
    handlers = {}
    for each in objects:
        for name, function in inspect.getmembers(type(each), lambda f: hasattr(f, "implements")):
            request_type, runs_as = function.implements
            handlers[request_type] = Handler(getattr(each, name), runs_as)
    return handlers
