"""`supervisor completion`: the script that a shell loads."""

import click
from click.shell_completion import get_completion_class

from supervisor.cli._invocation import Invocation, command


@command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion_command(invocation: Invocation, shell: str) -> None:
    """Print a completion script: eval "$(supervisor completion bash)"."""
    root = click.get_current_context().find_root().command
    completion = get_completion_class(shell)
    assert completion
    script = completion(root, {}, "supervisor", "_SUPERVISOR_COMPLETE").source()
    invocation.answer({"script": script}, script)
