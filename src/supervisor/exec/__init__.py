"""Run commands and jobs from trio code, and leave no process behind.

When a command returns, fails or times out, every process that it started is gone. For code that
does not use trio, `supervisor.exec.blocking` and `supervisor.exec.aio` offer the same.

```python
import trio
from supervisor.exec import open_supervisor


async def main():
    async with open_supervisor() as runner:
        result = await runner.exec(["echo", "hello"], timeout=10)
        print(result.stdout, end="")  # hello


trio.run(main)
```
"""

from supervisor._engine import Job, JobOutput, Supervisor, open_supervisor
from supervisor._result import Daemon, ExecResult, Leftover

__all__ = ["Daemon", "ExecResult", "Job", "JobOutput", "Leftover", "Supervisor", "open_supervisor"]
