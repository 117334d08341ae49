"""A package's tools, hooks and lookups: `def` or `async def`, with or without a context."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from supervisor._common import codes
from supervisor._common.checks import invalid
from supervisor._worker.blocking import BlockingContext
from supervisor._worker.context import Context
from supervisor._worker.schedulers import ThreadScheduler, current_scheduler
from supervisor.errors import SupervisorError


class Function:
    def __init__(self, code: Callable[..., Any], takes_context: bool) -> None:
        self.code = code
        self.in_thread = not inspect.iscoroutinefunction(code)
        self._takes_context = takes_context

    def __call__(self, context: Context, /, *arguments: Any, **named: Any) -> Awaitable[Any]:
        """Call it with the kind of context that it takes. If `in_thread`, awaiting this blocks."""
        if self.in_thread:
            return self._call_plain(context, arguments, named)
        if self._takes_context:
            arguments = (context, *arguments)
        coroutine: Awaitable[Any] = self.code(*arguments, **named)
        return coroutine

    async def _call_plain(
        self, context: Context, arguments: tuple[Any, ...], named: dict[str, Any]
    ) -> Any:
        if self._takes_context:
            scheduler = current_scheduler()
            assert isinstance(scheduler, ThreadScheduler)
            arguments = (BlockingContext(context, scheduler), *arguments)
        value = self.code(*arguments, **named)
        if inspect.iscoroutine(value):
            value.close()
            raise SupervisorError(
                codes.TOOL_FAILED,
                f"{context._name} is a plain `def` that returned a coroutine, which did not run. "
                f"Make it an `async def`, and await {value.__qualname__}() in it.",
            )
        return value


def async_if_wrapping(code: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator's plain wrapper around an `async def` hands on its coroutine, so it is async."""
    inner = inspect.unwrap(code, stop=inspect.iscoroutinefunction)
    if inner is code or not inspect.iscoroutinefunction(inner):
        return code

    @functools.wraps(code)
    async def awaiting(*arguments: Any, **named: Any) -> Any:
        value = code(*arguments, **named)
        return await value if inspect.isawaitable(value) else value

    return awaiting


def refuse_generator(what: str, code: object) -> None:
    if inspect.isgeneratorfunction(code) or inspect.isasyncgenfunction(code):
        raise invalid(
            f"{what} is a generator, whose body would never run. Replace `yield` by `return`, "
            "and use `ctx.progress` to report on the way."
        )


def as_hook(name: str, code: Any) -> Function:
    refuse_generator(f"The hook `{name}`", code)
    if not (_accepts(code, 1) or _accepts(code, 0)):
        raise invalid(f"The hook `{name}` must be a function, `{name}(ctx)` or `{name}()`.")
    return Function(async_if_wrapping(code), takes_context=_accepts(code, 1))


def as_lookup(code: Any) -> Function:
    refuse_generator("`reconcile`", code)
    takes_key_alone = _accepts(code, 1) and "ctx" not in inspect.signature(code).parameters
    if not (_accepts(code, 2) or takes_key_alone):
        raise invalid("`reconcile` must be a function, `lookup(ctx, key)` or `lookup(key)`.")
    return Function(async_if_wrapping(code), takes_context=_accepts(code, 2))


def _accepts(code: Any, count: int) -> bool:
    try:
        inspect.signature(code).bind(*[None] * count)
    except (TypeError, ValueError):
        return False
    return not inspect.isclass(code)
