"""The `@tool` decorator."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from supervisor._common import checks
from supervisor._common.names import check_name
from supervisor._common.outcomes import Receipt
from supervisor._worker.context import Context

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])
Lookup = Callable[[Context, str], Awaitable[Receipt | None]]

_MARK = "_supervisor_tool"


@dataclass(frozen=True)
class ToolOptions:
    timeout: float | None
    read_only: bool
    idempotent: bool
    reconcile: Lookup | None


@overload
def tool(function: Handler, /) -> Handler: ...


@overload
def tool(
    *,
    timeout: float | None = None,
    read_only: bool = False,
    idempotent: bool = False,
    reconcile: Lookup | None = None,
) -> Callable[[Handler], Handler]: ...


def tool(
    function: Handler | None = None,
    /,
    *,
    timeout: float | None = None,
    read_only: bool = False,
    idempotent: bool = False,
    reconcile: Lookup | None = None,
) -> Handler | Callable[[Handler], Handler]:
    """Make a top-level `async def name(ctx, ...)` a tool. It stays an ordinary function.

    Its signature gives the JSON Schemas and its docstring the description. `timeout` is for
    callers that give none. `read_only` tells clients that it changes nothing.

    The other two are for the repeat of a keyed call whose outcome is not known. It first asks
    `await reconcile(ctx, key)` for a `Receipt`. With none, an `idempotent` tool runs again.
    """
    if timeout is not None:
        timeout = checks.time_limit("timeout", timeout) or float("inf")
    if reconcile is not None and not is_async_taking(reconcile, 2):
        raise checks.invalid("`reconcile` must be defined with `async def lookup(ctx, key)`.")
    flags = checks.flag("read_only", read_only), checks.flag("idempotent", idempotent)
    options = ToolOptions(timeout, *flags, reconcile)

    def mark(function: Handler) -> Handler:
        name = check_name("tool", getattr(function, "__name__", function))
        is_async: bool = inspect.iscoroutinefunction(function)
        if not is_async:
            raise checks.invalid(f"The tool {name!r} must be defined with `async def`.")
        setattr(function, _MARK, options)
        return function

    return mark if function is None else mark(function)


def options_of(candidate: object) -> ToolOptions | None:
    """The options that `@tool` gave, if this is a tool."""
    return getattr(candidate, _MARK, None) if inspect.isfunction(candidate) else None


def is_async_taking(function: Callable[..., object], count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except (TypeError, ValueError):
        return False
    return inspect.iscoroutinefunction(function)
