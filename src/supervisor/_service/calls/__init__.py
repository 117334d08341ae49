"""Running a tool, with or without a key."""

from supervisor._service.calls.operations import CallOperations

__all__ = ["CallOperations"]
