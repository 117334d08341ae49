"""Output that an earlier release has pickled names this module."""

from supervisor.exec import JobOutput

__all__ = ["JobOutput"]
