"""`serve --http`: MCP, metrics and the console, served from the runtime's own loop.

A request passes through these modules in order:

    listener     accepts connections, up to a limit, and notices the clients that leave
    connection   speaks HTTP/1.1 on one, an `exchange` at a time, within the `limits`
    routes       checks the Host, the Origin and the token (`access`), and chooses a handler
    mounts       the MCP endpoint at each path, which serves 2026-07-28 as the SDK does
    sessions     the sessions of the 2025 revisions
    backend      hands the endpoint's requests to the runtime

`server` starts them and ends them.
"""

from supervisor._mcp.http.limits import HttpLimits
from supervisor._mcp.http.options import HttpOptions
from supervisor._mcp.http.server import serve_http

__all__ = ["HttpLimits", "HttpOptions", "serve_http"]
