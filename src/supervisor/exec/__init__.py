"""Run a command, and know that nothing of it is left.

async with open_supervisor() as runner:
    result = await runner.exec(["git", "status"], timeout=10)
"""

from supervisor._engine import Job, JobOutput, Supervisor, open_supervisor
from supervisor._result import Daemon, ExecResult, Leftover

__all__ = ["Daemon", "ExecResult", "Job", "JobOutput", "Leftover", "Supervisor", "open_supervisor"]
