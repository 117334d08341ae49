"""The MCP front end: a client of the runtime's socket. Its tools are public; these modules not."""

from supervisor._mcp.server import McpServer
from supervisor._mcp.sizes import DEFAULT_MESSAGE_BYTES, SMALLEST_MESSAGE_BYTES
from supervisor._mcp.stderr import stderr_in_background

__all__ = ["DEFAULT_MESSAGE_BYTES", "SMALLEST_MESSAGE_BYTES", "McpServer", "stderr_in_background"]
