"""The MCP front end: a client of the runtime's socket. Its tools are public; these modules not."""

from supervisor._mcp import sizes
from supervisor._mcp.server import FrontEnd
from supervisor._mcp.stderr import stderr_in_background

__all__ = ["FrontEnd", "sizes", "stderr_in_background"]
