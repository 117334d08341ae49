"""Runs a package's source and finds its tools."""

import inspect
import linecache
import sys
import types
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from supervisor._common.checks import invalid
from supervisor._common.source import decode_source
from supervisor._worker.decorator import Lookup, is_async_taking, options_of
from supervisor._worker.protocol import ToolInfo
from supervisor._worker.signature import Signature

Function = Callable[..., Awaitable[Any]]


@dataclass(frozen=True)
class Tool:
    function: Function
    signature: Signature
    info: ToolInfo
    lookup: Lookup | None


@dataclass(frozen=True)
class LoadedPackage:
    tools: dict[str, Tool]
    activate: Function | None
    dispose: Function | None


def load(name: str, source: bytes) -> LoadedPackage:
    """Run exactly these bytes. Raises whatever they raise."""
    module = _run_module(name, source)
    tools = {}
    for function in list(vars(module).values()):
        if options := options_of(function):
            full_name = f"{name}.{function.__name__}"
            signature = Signature(full_name, function)
            info = ToolInfo(
                full_name,
                inspect.getdoc(function) or "",
                signature.input_schema,
                signature.output_schema,
                options.timeout,
                options.read_only,
                options.idempotent,
                options.reconcile is not None,
            )
            tools[full_name] = Tool(function, signature, info, options.reconcile)
    if not tools:
        raise invalid("It defines no tool. Put @tool on a top-level `async def`.")
    return LoadedPackage(tools, _hook(module, "activate"), _hook(module, "dispose"))


def _run_module(name: str, source: bytes) -> types.ModuleType:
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
    # Under a name of its own, so that a package called `json` does not replace the real one.
    module = types.ModuleType(f"supervisor_package_{name}")
    sys.modules[module.__name__] = module
    exec(code, vars(module))
    return module


def _hook(module: types.ModuleType, name: str) -> Function | None:
    hook: Function | None = vars(module).get(name)
    if hook is None or options_of(hook):
        return None
    if not is_async_taking(hook, 1):
        raise invalid(f"The hook `{name}` must be defined with `async def {name}(ctx)`.")
    return hook
