"""The names that shell completion offers. It never starts a runtime or runs a package."""

import ast
import contextlib

from supervisor._common.location import Location
from supervisor._store import History, package_states, reading, stored_version
from supervisor.errors import SupervisorError


def package_names(location: Location) -> list[str]:
    with reading(location) as database:
        return list(package_states(History(database)))


def tool_names(location: Location) -> list[str]:
    names = []
    with reading(location) as database:
        history = History(database)
        for package in package_states(history):
            with contextlib.suppress(SupervisorError, SyntaxError):
                _, _, source = stored_version(location, history, package)
                names += [f"{package}.{name}" for name in _decorated_functions(source)]
    return names


def _decorated_functions(source: bytes) -> list[str]:
    return [
        node.name
        for node in ast.parse(source).body
        if isinstance(node, ast.AsyncFunctionDef)
        and any("tool" in ast.unparse(decorator) for decorator in node.decorator_list)
    ]
