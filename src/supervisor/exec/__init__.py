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

from typing import TYPE_CHECKING, Any

from supervisor import _engine
from supervisor._engine import Job, JobOutput, Sandbox
from supervisor._result import Daemon, EnforcedSandbox, ExecResult, Leftover

if TYPE_CHECKING:
    from supervisor._engine import Supervisor, open_supervisor

__all__ = [
    "Daemon",
    "EnforcedSandbox",
    "ExecResult",
    "Job",
    "JobOutput",
    "Leftover",
    "Sandbox",
    "Supervisor",
    "open_supervisor",
]


def __getattr__(name: str) -> Any:
    # These two import trio, which `blocking` and `aio` must not pay for.
    if name in ("Supervisor", "open_supervisor"):
        return getattr(_engine, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
