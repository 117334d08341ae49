"""Results that an earlier release has pickled name this module."""

from supervisor._result import Daemon, ExecResult, Leftover

__all__ = ["Daemon", "ExecResult", "Leftover"]
