"""Makes the functions of the standard `subprocess` start our `Popen`.

They look up `Popen` among the globals of their module. So a copy of each, with the globals of
`supervisor.subprocess`, runs the standard code of this very Python release. As with the standard
module, a test that replaces `Popen` there then affects all of them.
"""

from __future__ import annotations

import functools
import subprocess
import types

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
    for name in ("call", "check_call", "check_output", "getoutput", "getstatusoutput"):
        names[name] = _copy(name, names)
    names["run"] = _run_with_leftovers(names)


def _copy(name: str, names: dict[str, Any]) -> Callable[..., Any]:
    function = _STANDARD[name]
    copy = types.FunctionType(function.__code__, names, None, function.__defaults__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _run_with_leftovers(names: dict[str, Any]) -> Callable[..., Any]:
    @functools.wraps(_STANDARD["run"], assigned=("__qualname__",))
    def run(*popenargs: Any, **kwargs: Any) -> Any:
        """Run a program as `subprocess.run` does, and return once all that it started is gone.

        It also takes the `linger`, `grace` and `daemons` of `Popen`. The result has the `leftovers`
        of its `Popen`, and so has a `CalledProcessError` or a `TimeoutExpired`.
        """
        process = None

        def start(*args: Any, **options: Any) -> Any:
            nonlocal process
            process = names["Popen"](*args, **options)
            return process

        try:
            result = _copy("run", {**names, "Popen": start})(*popenargs, **kwargs)
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            vars(error)["leftovers"] = getattr(process, "leftovers", ())
            raise
        result.leftovers = getattr(process, "leftovers", ())  # a test's stand-in may have none
        return result

    run.__module__ = names["__name__"]
    return run
