"""Shell completion. It reads the state folder, and never starts a runtime or runs a package."""

import ast
import contextlib

import click
from click.shell_completion import get_completion_class

from supervisor._store import History, package_states, reading, stored_version
from supervisor.cli._invocation import Invocation, command
from supervisor.errors import SupervisorError


@command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion_command(invocation: Invocation, shell: str) -> None:
    """Print a completion script: eval "$(supervisor completion bash)"."""
    root = click.get_current_context().find_root().command
    completion = get_completion_class(shell)
    assert completion
    script = completion(root, {}, "supervisor", "_SUPERVISOR_COMPLETE").source()
    invocation.answer({"script": script}, script)


def package_names(invocation: Invocation) -> list[str]:
    with contextlib.suppress(SupervisorError), reading(invocation.location) as database:
        return list(package_states(History(database)))
    return []


def tool_names(invocation: Invocation) -> list[str]:
    names = []
    with contextlib.suppress(SupervisorError), reading(invocation.location) as database:
        history = History(database)
        for package in package_states(history):
            with contextlib.suppress(SupervisorError, SyntaxError):
                _, _, source = stored_version(invocation.location, history, package)
                names += [f"{package}.{name}" for name in _decorated_functions(source)]
    return names


def _decorated_functions(source: bytes) -> list[str]:
    return [
        node.name
        for node in ast.parse(source).body
        if isinstance(node, ast.AsyncFunctionDef)
        and any("tool" in ast.unparse(decorator) for decorator in node.decorator_list)
    ]
