"""The `@tool` decorator."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from supervisor._common import checks
from supervisor._common.names import check_name
from supervisor._common.outcomes import Receipt
from supervisor._worker.functions import Function, as_lookup, refuse_generator

Handler = TypeVar("Handler", bound=Callable[..., Any])
Lookup = Callable[..., Awaitable[Receipt | None] | Receipt | None]

_OPTIONS_ATTRIBUTE = "_supervisor_tool"


@dataclass(frozen=True)
class ToolOptions:
    timeout: float | None
    read_only: bool
    idempotent: bool
    lookup: Function | None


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
    """Make a top-level function a tool. Write `@tool` or `@tool(...)`.

    An `async def` runs on the package's event loop, and may take `ctx: Context` first. A plain
    `def` runs in a thread of its own, and may take `ctx: BlockingContext` first.

    The function's docstring becomes the tool's description. Its other parameters give the input
    schema, and a call's arguments are checked against them before it runs. Its return annotation
    gives the output schema, which is not checked. It may return JSON values, dataclasses, pydantic
    models, msgspec structs, enums, paths and an `Image`. It stays an ordinary function, which other
    code can call.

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
        reconcile: A function `lookup(ctx, key)` or `lookup(key)`, async or not, which the repeat of
            a keyed call whose outcome is unknown asks first. It returns a `Receipt` if the call
            took effect, and else `None`. Only after `None` does an `idempotent` tool run again.

    Returns:
        The same function, or a decorator if no function was given.

    Raises:
        SupervisorError: `INVALID_ARGUMENT` if an option is wrong, the function is a generator,
            or its name is not allowed. A name has up to 31 of `a-z`, `0-9` and `_`, starts with a
            letter, and has no `__` and no final `_`.
    """
    if timeout is not None:
        timeout = checks.time_limit("timeout", timeout) or float("inf")
    flags = checks.flag("read_only", read_only), checks.flag("idempotent", idempotent)
    options = ToolOptions(timeout, *flags, None if reconcile is None else as_lookup(reconcile))

    def decorate(function: Handler) -> Handler:
        name = check_name("tool", getattr(function, "__name__", function))
        refuse_generator(f"The tool {name!r}", function)
        setattr(function, _OPTIONS_ATTRIBUTE, options)
        return function

    return decorate if function is None else decorate(function)


def options_of(candidate: object) -> ToolOptions | None:
    """The options that `@tool` gave, if this is a tool."""
    return getattr(candidate, _OPTIONS_ATTRIBUTE, None) if inspect.isfunction(candidate) else None
