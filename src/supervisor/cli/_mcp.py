"""`supervisor mcp`."""

import gc

import click

from supervisor._common import codes, extras
from supervisor._common.names import check_name
from supervisor.cli import _units
from supervisor.cli._invocation import Invocation, command
from supervisor.errors import SupervisorError


@command("mcp")
@click.option("--only", metavar="NAME", help="Serve only this package, under its own tool names.")
@click.option(
    "--allow-manage",
    is_flag=True,
    help="Let the client define, promote and roll back packages, and so run any code as you.",
)
@click.option(
    "--max-message",
    type=_units.size,
    metavar="SIZE",
    help="The largest message that the client can read. Default: just under 10MiB.",
)
def mcp_command(
    invocation: Invocation, only: str | None, allow_manage: bool, max_message: int | None
) -> int:
    """Serve the workspace's tools to an MCP client, over stdio."""
    if advice := extras.missing("mcp"):
        raise SupervisorError(codes.UNAVAILABLE, advice)
    if only is not None:
        check_name("package", only)
        if allow_manage:
            raise click.UsageError("With --only there are no tools for --allow-manage to add.")
    gc.disable()  # as in `main`; the SDK's imports are by far the largest
    import trio

    from supervisor._mcp import (
        DEFAULT_MESSAGE_BYTES,
        SMALLEST_MESSAGE_BYTES,
        McpServer,
        stderr_in_background,
    )

    gc.freeze()
    gc.enable()
    if max_message is None:
        max_message = DEFAULT_MESSAGE_BYTES
    elif max_message < SMALLEST_MESSAGE_BYTES:
        why = f"It must be at least {SMALLEST_MESSAGE_BYTES} bytes."
        raise click.BadParameter(why, param_hint="--max-message")
    server = McpServer(
        invocation.location, only=only, allow_manage=allow_manage, max_message=max_message
    )
    with stderr_in_background():
        ending_signal = trio.run(server.run)
    return 128 + ending_signal if ending_signal else 0
