"""The `supervisor` command. Its flags and JSON are public; these modules are not."""

from supervisor.cli._app import main

__all__ = ["main"]
