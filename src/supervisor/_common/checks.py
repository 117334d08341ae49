"""Checks of arguments that several layers share, and the hints that go with them."""

import signal
import sys
from collections.abc import Iterable

from supervisor._common import codes
from supervisor.errors import SupervisorError

# Longer than any process lives, and short enough for every clock that it is added to.
_FOREVER = 1e9


def invalid(message: str) -> SupervisorError:
    return SupervisorError(codes.INVALID_ARGUMENT, message)


def suggest(wrong: str, known: Iterable[str], what: str) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    import difflib

    names = sorted(known)
    if near := difflib.get_close_matches(wrong, names, n=1):
        return f"Did you mean {near[0]!r}?"
    return f"The {what} are: {', '.join(names)}." if names else f"There are no {what}."


def seconds(name: str, value: object) -> float:
    """A finite length of time; zero is allowed."""
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= _FOREVER:
        return float(value)
    raise invalid(f"{name} must be a finite number of seconds, zero or more, not {value!r}.")


def time_limit(name: str, value: object) -> float | None:
    """A positive length of time, or `None` for no limit."""
    if value is None:
        return None
    if isinstance(value, int | float) and not isinstance(value, bool) and value > 0:
        return float(value) if value <= _FOREVER else None
    raise invalid(f"{name} must be a positive number of seconds, or None for none, not {value!r}.")


def count(name: str, value: object, minimum: int = 0) -> int:
    if isinstance(value, int) and not isinstance(value, bool) and value >= minimum:
        return min(value, sys.maxsize)
    raise invalid(f"{name} must be a whole number, {minimum} or more, not {value!r}.")


def flag(name: str, value: object) -> bool:
    if isinstance(value, bool):
        return value
    raise invalid(f"{name} must be True or False, not {value!r}.")


def signal_number(name: str, value: object) -> int:
    """A signal, by its number or by a name such as "SIGINT"."""
    number = getattr(signal.Signals, value, None) if isinstance(value, str) else value
    if isinstance(number, int) and not isinstance(number, bool) and 0 < number < signal.NSIG:
        return int(number)
    raise invalid(f"{name} {value!r} is not a signal. Give one such as 'SIGINT'.")


def require_linux() -> None:
    if sys.platform != "linux":
        raise SupervisorError(
            codes.UNSUPPORTED_PLATFORM,
            f"Only Linux can prove that a command left nothing behind, and this is {sys.platform}. "
            "Run in a Linux container or virtual machine.",
        )
