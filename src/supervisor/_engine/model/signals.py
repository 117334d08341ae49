"""Tells an exception that a signal handler raised from the failure of a system call.

The engine may run on the main thread, where a handler can raise between any two bytecodes. A common
one raises `TimeoutError`, which is an `OSError`. If an `except OSError` around a read took that for
the read's own failure, the caller would lose the exception, and the result would lose output. So
code that the main thread can run checks each such error here before it acts on it.
"""

from types import TracebackType


def raise_if_from_handler(error: BaseException) -> None:
    """A handler is known by its arguments: Python passes it the frame that it interrupted."""
    entry = error.__traceback__
    while entry and (inner := entry.tb_next):
        for value in inner.tb_frame.f_locals.values():
            values = value if type(value) is tuple else (value,)  # it may take `*arguments`
            if any(each is entry.tb_frame for each in values):
                raise error
        entry = inner


class suppress:
    """Like `contextlib.suppress`, but it lets a signal handler's exception pass."""

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> bool:
        if not isinstance(error, self._kinds):
            return False
        raise_if_from_handler(error)
        return True
