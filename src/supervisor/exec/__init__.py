"""Run a command, and know that nothing of it is left.

async with open_supervisor() as runner:
    result = await runner.exec(["git", "status"], timeout=10)
"""

from supervisor.exec._job import Job, JobOutput
from supervisor.exec._result import Daemon, ExecResult, Leftover
from supervisor.exec._supervisor import Supervisor, open_supervisor

__all__ = ["Daemon", "ExecResult", "Job", "JobOutput", "Leftover", "Supervisor", "open_supervisor"]
