"""The console: one read-only page, and the data that it asks for. `serve --http` mounts both."""

from supervisor._mcp.console.assets import page
from supervisor._mcp.console.views import data

__all__ = ["data", "page"]
