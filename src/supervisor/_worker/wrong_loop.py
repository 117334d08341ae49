"""Recognises the errors of code that ran without the event loop that it needs, and says what to do.

Neither asyncio nor trio has an exception class for this, so they are told by their words.
"""

import traceback
from collections.abc import Iterator
from typing import Literal

from supervisor._worker.protocol import Load, Loop

_Wanted = Loop | Literal["any"]

_SIGNS: dict[str, _Wanted] = {
    "no running event loop": "asyncio",
    "There is no current event loop": "asyncio",
    "trio.run received unrecognized yield message": "asyncio",
    "should be used inside a task": "asyncio",  # the timeouts of asyncio and of aiohttp
    "must be called from async context": "trio",
    "Task got bad yield": "trio",
    "unknown async library, or not in async context": "any",  # sniffio
    "Not currently running on any asynchronous event loop": "any",  # anyio
}


def advice(error: BaseException, load: Load, *, in_thread: bool) -> str:
    """Lines to add to the error's message, or nothing if it is not about a loop."""
    texts = (_text_of(each) for each in _underlying(error))
    wanted = next((loop for text in texts for sign, loop in _SIGNS.items() if sign in text), None)
    lines = []
    if wanted and in_thread:
        lines.append("A plain `def` runs in a thread, with no event loop. Make it an `async def`.")
    if wanted and wanted != "any" and wanted != load.loop:
        from supervisor._common.manifest import how_to_choose  # on use, for a faster start

        how = how_to_choose(wanted, is_folder=load.folder is not None)
        lines.append(f"This code needs {wanted}, but the package runs on {load.loop}. So {how}")
    return "".join(f"\n{line}" for line in lines)


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # the package's own `__str__` is broken
        return ""


def _underlying(error: BaseException) -> Iterator[BaseException]:
    """The error, and those that it wraps."""
    waiting, seen = [error], set()
    while waiting:
        if id(error := waiting.pop()) in seen:
            continue
        seen.add(id(error))
        yield error
        if isinstance(error, BaseExceptionGroup):
            waiting += error.exceptions
        if error.__cause__:
            waiting.append(error.__cause__)
        elif error.__context__ and _was_raised_by_handler(error, error.__context__):
            waiting.append(error.__context__)


def _was_raised_by_handler(error: BaseException, handled: BaseException) -> bool:
    """Whether the function that caught `handled` is the one that raised `error`.

    Much code asks for the running loop, and does its work in the `except` block if there is none.
    An error from that work is not about the loop.
    """
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return handled.__traceback__ is not None and frames[-1:] == [handled.__traceback__.tb_frame]
