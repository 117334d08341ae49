"""`supervisor new`: a package that works, to edit."""

import os

import click

from supervisor._common import codes
from supervisor._common.names import check_name
from supervisor.cli._invocation import Invocation, command
from supervisor.errors import SupervisorError

_TEMPLATE = '''\
# /// script
# dependencies = []
# [tool.supervisor]
# ///
"""The {name} package."""

from supervisor.sdk import Context, tool


@tool(read_only=True)
async def hello(ctx: Context, who: str = "world") -> str:
    """Greet someone, by way of a real command."""
    result = await ctx.exec(["echo", f"Hello, {{who}}!"], check=True)
    return result.stdout.strip()
'''


@command("new")
@click.argument("name")
def new_command(invocation: Invocation, name: str) -> None:
    """Write a working package, NAME.py, in the current folder."""
    name = check_name("package", name.removesuffix(".py"))
    path = f"{name}.py"
    try:
        with open(path, "x") as file:
            file.write(_TEMPLATE.format(name=name))
    except FileExistsError:
        message = f"{path} exists, and was left as it is. Choose another name."
        raise SupervisorError(codes.CONFLICT, message) from None
    except OSError as error:
        message = f"Cannot write {path}: {error.strerror}. Try another folder."
        raise SupervisorError(codes.INVALID_ARGUMENT, message) from None
    steps = [f"supervisor promote {path}", f"supervisor call {name}.hello who=you"]
    invocation.answer(
        {"package": name, "path": os.path.abspath(path), "next": steps},
        "\n  ".join([f"Wrote {path}. Next:", *steps]),
    )
