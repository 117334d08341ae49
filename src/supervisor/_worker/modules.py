"""Runs a package's code as Python modules.

A one-file package is run from its stored bytes, and has no file. A folder has been unpacked by the
runtime, and is imported in the ordinary way. So `__file__` and `importlib.resources` find its data,
and a child of `multiprocessing` can import it again.
"""

import importlib
import importlib.util
import linecache
import os
import sys
import types

from supervisor._common.source import decode_source
from supervisor._worker.protocol import Load

# The worker imports these only on use, when a package of the same name would be found instead.
_IMPORTED_LATER = frozenset(["structlog", "rich", "pygments", "psutil", "pydantic"])


def run_package(load: Load) -> list[types.ModuleType]:
    """Returns the package's module, and then those of its submodules that it has imported."""
    if load.folder is None:
        return [_run_source(load.package, load.source)]
    _forget_python_path()
    unpacked, name = os.fsdecode(load.folder), load.package
    if _is_taken(name, load.has_environment):
        name = _private_name(name)
        os.rename(os.path.join(unpacked, load.package), os.path.join(unpacked, name))
    sys.path.insert(0, unpacked)
    package = importlib.import_module(name)
    imported = sys.modules.copy()  # a thread that the package has started may be importing more
    return [package, *(each for key, each in imported.items() if key.startswith(f"{name}."))]


def _private_name(package: str) -> str:
    """A name under which a package called `json` does not replace the real one."""
    return f"supervisor_package_{package}"


def _is_taken(name: str, has_environment: bool) -> bool:
    if name in sys.stdlib_module_names or name in sys.modules or name in _IMPORTED_LATER:
        return True
    # It may be named after one of its dependencies. But what is installed for the runtime may be
    # a copy of this very package, which `import NAME` must not find in place of the version.
    return has_environment and importlib.util.find_spec(name) is not None


def _forget_python_path() -> None:
    """What $PYTHONPATH offers is no part of the version, unless the worker itself needs it."""
    offered = set(os.environ.get("PYTHONPATH", "").split(":")).intersection(sys.path)
    if not offered:
        return
    specs = [getattr(module, "__spec__", None) for module in list(sys.modules.values())]
    files = [spec.origin for spec in (*specs, importlib.util.find_spec("structlog")) if spec]
    for entry in offered:
        if not any(file and file.startswith(os.path.join(entry, "")) for file in files):
            sys.path.remove(entry)


def _run_source(name: str, source: bytes) -> types.ModuleType:
    filename = f"{name}.py"
    text = decode_source(source, filename)
    lines = [line + "\n" for line in text.split("\n")]
    # Tracebacks must quote this version, not whatever file has that name today.
    linecache.cache[filename] = (len(text), None, lines, filename)
    try:
        code = compile(text, filename, "exec", dont_inherit=True)
    except SyntaxError as error:
        error.text = linecache.getline(filename, error.lineno or 0)
        raise
    module = types.ModuleType(_private_name(name))
    sys.modules[module.__name__] = module
    exec(code, vars(module))
    return module
