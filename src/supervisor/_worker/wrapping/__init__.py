"""The worker of a package that wraps an MCP server. It runs no code of the package itself.

It speaks JSON-RPC by hand and not through the MCP SDK, since it runs in the package's environment,
which may have any release of that, or none. `_api/relaying.py` says what reaches it.

    worker    its end of the runtime's protocol. Start reading here.
    server    chooses a connection for each request, and bridges the revisions
    plain     the arguments and the value of a call that comes from no MCP client
    session   one connection: its handshake, its requests, and whom the server's messages are for
    callers   a call under way, through which the server can reach its client
    process   one process of the server, and its lines
"""

from supervisor._worker.wrapping.worker import WrappingWorker

__all__ = ["WrappingWorker"]
