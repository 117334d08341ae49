"""Runs a package's source and finds its tools."""

import inspect
import types
from dataclasses import dataclass

from supervisor._common.checks import invalid
from supervisor._worker.decorator import options_of
from supervisor._worker.functions import Function, as_hook, async_if_wrapping
from supervisor._worker.modules import run_package
from supervisor._worker.protocol import Load, ToolInfo
from supervisor._worker.signature import Signature


@dataclass(frozen=True)
class Tool:
    function: Function
    signature: Signature
    info: ToolInfo
    lookup: Function | None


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
    homes: dict[str, str] = {}  # the module that defines each tool
    for function in [value for each in modules for value in list(vars(each).values())]:
        if options := options_of(function):
            full_name = f"{request.package}.{function.__name__}"
            home = homes.setdefault(full_name, function.__module__)
            if request.folder and home != function.__module__:
                both = f"Both {home} and {function.__module__}"
                raise invalid(f"{both} define the tool {function.__name__}. Rename one.")
            code = async_if_wrapping(function)
            signature = Signature(full_name, code)
            runnable = Function(code, signature.takes_context)
            info = ToolInfo(
                full_name,
                inspect.getdoc(function) or "",
                signature.input_schema,
                signature.output_schema,
                options.timeout,
                options.read_only,
                options.idempotent,
                options.lookup is not None,
                runnable.in_thread,
                options.lookup is not None and options.lookup.in_thread,
            )
            tools[full_name] = Tool(runnable, signature, info, options.lookup)
    if not tools:
        raise invalid("It defines no tool. Put @tool on a top-level function.")
    return LoadedPackage(tools, _hook(module, "activate"), _hook(module, "dispose"))


def _hook(module: types.ModuleType, name: str) -> Function | None:
    hook = vars(module).get(name)
    return None if hook is None or options_of(hook) else as_hook(name, hook)
