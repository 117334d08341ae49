"""What a package imports.

A package is one Python file whose tools are `async def` functions under `@tool`. It runs on trio,
in a worker process of its own.

```python
from supervisor.sdk import Context, tool


@tool
async def count(ctx: Context, path: str) -> int:
    "Count the lines of a file."
    result = await ctx.exec(["wc", "-l", ctx.path(path)], check=True)
    return int(result.stdout.split()[0])
```

A package may also define two hooks. `async def activate(ctx)` runs at each start of a worker,
before any call; if it raises, the version does not start. `async def dispose(ctx)` runs when the
worker is retired, after its calls, commands and jobs have ended, and cannot run commands.
"""

from supervisor._common.outcomes import NothingDone, Receipt
from supervisor._worker import Context, Part, PartBuilder, Secret, settings, tool

__all__ = ["Context", "NothingDone", "Part", "PartBuilder", "Receipt", "Secret", "settings", "tool"]
