"""Starts one of our modules in a new interpreter that imports nothing from the workspace.

This file is also the script that the new interpreter runs first.
"""

import os
import sys
from collections.abc import Sequence

WORKER_MODULE = "supervisor._worker.main"
# A runtime that was started before an upgrade may still be serving, with workers of the older name.
WORKER_MODULES = frozenset([WORKER_MODULE, "supervisor.sdk._worker"])


def python_path_outside(workspace: str) -> str:
    """$PYTHONPATH, without the entries that lead into the workspace."""
    inside = os.path.join(workspace, "")
    return ":".join(
        entry
        for entry in os.environ.get("PYTHONPATH", "").split(":")
        if os.path.isabs(entry) and not os.path.join(os.path.realpath(entry), "").startswith(inside)
    )


def require_interpreter() -> None:
    """Refuse in a frozen app, whose `sys.executable` would start the app itself once more."""
    if getattr(sys, "frozen", False):
        from supervisor._common import codes
        from supervisor.errors import SupervisorError

        raise SupervisorError(
            codes.UNSUPPORTED_PLATFORM,
            "A frozen app cannot run or start a runtime, which needs a Python interpreter for its "
            "workers. Run `supervisor serve` from an ordinary install, and connect to that.",
        )


def python_command(
    module: str, workspace: str, arguments: Sequence[str] = (), python: str | None = None
) -> list[str]:
    """The command that calls `main()` of `module`, from this very copy of the project.

    `python` is the interpreter of an environment that has all it needs, and gets no $PYTHONPATH.
    """
    require_interpreter()
    # -E and -P keep PYTHONPATH and the current folder off the path; -u keeps logs prompt.
    flags = ["-E", "-P", "-u", "-X", "faulthandler"]
    script = os.path.abspath(__file__)
    python_path = "" if python else python_path_outside(workspace)
    return [python or sys.executable, *flags, script, module, python_path, *arguments]


def _use_this_copy() -> None:
    """Make `supervisor` importable, even by an interpreter in which it is not installed."""
    import importlib.util

    init = os.path.join(os.path.dirname(os.path.dirname(__file__)), "__init__.py")
    spec = importlib.util.spec_from_file_location("supervisor", init)
    assert spec
    sys.modules["supervisor"] = importlib.util.module_from_spec(spec)


def _run() -> None:
    import gc
    import importlib

    module, entries = sys.argv[1:3]
    del sys.argv[1:3]
    sys.path[:0] = filter(None, entries.split(":"))
    _use_this_copy()
    # Imports make many objects and no garbage; collecting among them slows every start.
    gc.disable()
    main = importlib.import_module(module).main
    gc.freeze()
    gc.enable()
    from supervisor._common.locale import undo_locale_coercion

    undo_locale_coercion()
    main()


if __name__ == "__main__":
    _run()
elif __name__ == "__mp_main__":  # in a child that a package has started with `multiprocessing`
    _use_this_copy()
