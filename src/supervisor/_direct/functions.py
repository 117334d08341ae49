"""Makes the functions of the standard `subprocess` start our `Popen`.

They look up `Popen` among the globals of their module. So a copy of each, with the globals of
`supervisor.subprocess`, runs the standard code of this very Python release. As with the standard
module, a test that replaces `Popen` there then affects all of them.
"""

from __future__ import annotations

import functools
import itertools
import subprocess
import types

from supervisor._direct.popen import Popen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_STANDARD = dict(vars(subprocess))


def fill(names: dict[str, Any]) -> None:
    """Add what the standard module has to the globals of a module that has its own `Popen`."""
    for name, value in _STANDARD.items():
        if not name.startswith("__"):
            names.setdefault(name, value)
    for name in ("check_call", "check_output", "getoutput", "getstatusoutput"):
        names[name] = _copy(name, names)
    for name in ("call", "run"):  # the others use these two
        names[name] = _guarded(name, names)


def _copy(name: str, names: dict[str, Any]) -> Callable[..., Any]:
    function = _STANDARD[name]
    copy = types.FunctionType(function.__code__, names, None, function.__defaults__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _guarded(name: str, names: dict[str, Any]) -> Callable[..., Any]:
    """Adds the `leftovers`, and ends a program that an exception has made the function lose."""

    @functools.wraps(_STANDARD[name])
    def function(*popenargs: Any, **kwargs: Any) -> Any:
        started: list[Any] = []

        def start(*args: Any, **options: Any) -> Any:
            # These run in C, so no signal handler can run before the process is recorded.
            started.extend(itertools.starmap(functools.partial(names["Popen"], **options), [args]))
            return started[0]

        try:
            result = _copy(name, {**names, "Popen": start})(*popenargs, **kwargs)
        except BaseException as error:
            for process in started:
                if isinstance(process, Popen):  # and not a test's stand-in
                    process.kill()
                    process._finish_if_killed()
                    if isinstance(error, subprocess.SubprocessError):
                        vars(error)["leftovers"] = process.leftovers
            raise
        if name == "run":
            result.leftovers = getattr(started[0], "leftovers", ())
        return result

    function.__module__ = names["__name__"]
    return function
