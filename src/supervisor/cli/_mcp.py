"""`supervisor mcp`."""

import gc

import click

from supervisor._common import codes, extras
from supervisor.cli import _units
from supervisor.cli._invocation import Invocation, command
from supervisor.errors import SupervisorError


@command("mcp")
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
def mcp_command(invocation: Invocation, allow_manage: bool, max_message: int | None) -> int:
    """Serve the workspace's tools to an MCP client, over stdio."""
    if advice := extras.missing("mcp"):
        raise SupervisorError(codes.UNAVAILABLE, advice)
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
    server = McpServer(invocation.location, allow_manage=allow_manage, max_message=max_message)
    with stderr_in_background():
        ending_signal = trio.run(server.run)
    return 128 + ending_signal if ending_signal else 0
