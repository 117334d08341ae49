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

_OPTIONS_ATTRIBUTE = "_supervisor_tool"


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
    """Make a top-level `async def name(ctx, ...)` a tool. Write `@tool` or `@tool(...)`.

    The function's docstring becomes the tool's description. Its parameters after `ctx` give the
    input schema, and a call's arguments are checked against them before it runs. Its return
    annotation gives the output schema, which is not checked. It may return JSON values,
    dataclasses, msgspec structs, enums and paths. It stays an ordinary function, which other code
    can call.

    ```python
    @tool(timeout=600, read_only=True)
    async def test(ctx: Context, pattern: str = "") -> bool:
        "Run the tests whose names match."
        return (await ctx.exec(["pytest", "-k", pattern], timeout=None)).ok
    ```

    Args:
        function: The function, when `@tool` is used without parentheses.
        timeout: Seconds that a call may take, if its caller gives no limit. The default is 300. It
            does not lift the timeout of a command.
        read_only: Tells clients that the tool changes nothing. This is not enforced.
        idempotent: Lets the repeat of a keyed call whose outcome is unknown run the tool again.
            Both the original and the active version must declare it.
        reconcile: An `async def lookup(ctx, key)`, which the repeat of a keyed call whose outcome
            is unknown asks first. It returns a `Receipt` if the call took effect, and else `None`.
            Only after `None` does an `idempotent` tool run again.

    Returns:
        The same function, or a decorator if no function was given.

    Raises:
        SupervisorError: `INVALID_ARGUMENT` if an option is wrong, the function is not `async def`,
            or its name is not allowed. A name has up to 31 of `a-z`, `0-9` and `_`, starts with a
            letter, and has no `__` and no final `_`.
    """
    if timeout is not None:
        timeout = checks.time_limit("timeout", timeout) or float("inf")
    if reconcile is not None and not is_async_taking(reconcile, 2):
        raise checks.invalid("`reconcile` must be defined with `async def lookup(ctx, key)`.")
    flags = checks.flag("read_only", read_only), checks.flag("idempotent", idempotent)
    options = ToolOptions(timeout, *flags, reconcile)

    def decorate(function: Handler) -> Handler:
        name = check_name("tool", getattr(function, "__name__", function))
        is_async: bool = inspect.iscoroutinefunction(function)
        if not is_async:
            raise checks.invalid(f"The tool {name!r} must be defined with `async def`.")
        setattr(function, _OPTIONS_ATTRIBUTE, options)
        return function

    return decorate if function is None else decorate(function)


def options_of(candidate: object) -> ToolOptions | None:
    """The options that `@tool` gave, if this is a tool."""
    return getattr(candidate, _OPTIONS_ATTRIBUTE, None) if inspect.isfunction(candidate) else None


def is_async_taking(function: Callable[..., object], count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except (TypeError, ValueError):
        return False
    return inspect.iscoroutinefunction(function)
