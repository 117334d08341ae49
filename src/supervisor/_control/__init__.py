"""A runtime as a process of its own, behind a Unix socket. `_api.wire` describes the messages."""

from supervisor._control.daemon import serve

__all__ = ["serve"]
