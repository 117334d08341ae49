"""Runs a package's source and finds its tools."""

import inspect
import types
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from supervisor._common.checks import invalid
from supervisor._worker.decorator import Lookup, is_async_taking, options_of
from supervisor._worker.modules import run_package
from supervisor._worker.protocol import Load, ToolInfo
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


def load(request: Load) -> LoadedPackage:
    """Run the version's code. Raises whatever that raises."""
    modules = run_package(request)
    module = modules[0]
    tools: dict[str, Tool] = {}
    for function in [value for each in modules for value in list(vars(each).values())]:
        if options := options_of(function):
            full_name = f"{request.package}.{function.__name__}"
            if (other := tools.get(full_name)) and other.function.__module__ != function.__module__:
                homes = f"{other.function.__module__} and {function.__module__}"
                if request.folder:
                    raise invalid(f"Both {homes} define the tool {function.__name__}. Rename one.")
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


def _hook(module: types.ModuleType, name: str) -> Function | None:
    hook: Function | None = vars(module).get(name)
    if hook is None or options_of(hook):
        return None
    if not is_async_taking(hook, 1):
        raise invalid(f"The hook `{name}` must be defined with `async def {name}(ctx)`.")
    return hook
