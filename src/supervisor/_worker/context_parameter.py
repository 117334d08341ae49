"""Decides whether a tool's first parameter is its context, or an argument like the others."""

import inspect
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, Union

from supervisor._common.checks import invalid
from supervisor._worker.blocking import BlockingContext


def takes_context(
    name: str, function: Callable[..., Any], hints: dict[str, Any], async_context: type
) -> bool:
    """Raises `INVALID_ARGUMENT` for a context of the wrong class, or in the wrong place."""
    is_async = inspect.iscoroutinefunction(function)
    right = async_context if is_async else BlockingContext
    found = False
    for index, parameter in enumerate(inspect.signature(function).parameters.values()):
        is_first = index == 0 and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        hint = hints.get(parameter.name, Any)
        declared = _context_class(hint, (BlockingContext, async_context))
        if hint is Any:
            # An `async def` once had to take a context, under any name, and those still load.
            is_context = (is_first and is_async) or (parameter.name == "ctx" and not found)
        else:
            is_context = declared is not None
        if not is_context:
            continue
        correct = f"`{parameter.name}: {right.__name__}`"
        if not is_first:
            raise invalid(
                f"In {name}, the context must be the first parameter, and not keyword-only. "
                f"Start the parameters with {correct}."
            )
        if declared not in (None, right):
            how = "an `async def`" if is_async else "a plain `def`"
            raise invalid(f"{name} is {how}, so its context must be {correct}.")
        found = True
    return found


def _context_class(hint: Any, classes: tuple[type, ...]) -> type | None:
    """Which of the classes the annotation asks for, if any."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return _context_class(arguments[0], classes)
    if origin in (Union, types.UnionType):
        return next(filter(None, (_context_class(each, classes) for each in arguments)), None)
    return next((cls for cls in classes if cls in getattr(hint, "__mro__", ())), None)
