"""`supervisor mcp`."""

import gc

import click

from supervisor import _extras
from supervisor.cli._invocation import Invocation, command
from supervisor.errors import SupervisorError


@command("mcp")
@click.option(
    "--allow-manage",
    is_flag=True,
    help="Let the client define, promote and roll back packages, and so run any code as you.",
)
def mcp_command(invocation: Invocation, allow_manage: bool) -> int:
    """Serve the workspace's tools to an MCP client, over stdio."""
    if advice := _extras.missing("mcp"):
        raise SupervisorError("UNAVAILABLE", advice)
    gc.disable()  # as in `main`; the SDK's imports are by far the largest
    import trio

    from supervisor.mcp.server import FrontEnd

    gc.freeze()
    gc.enable()
    ending_signal = trio.run(FrontEnd(invocation.location, allow_manage=allow_manage).run)
    return 128 + ending_signal if ending_signal else 0
