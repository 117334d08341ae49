"""What a package imports.

A package is a Python file or folder whose tools are functions under `@tool`. It runs in a worker
process of its own. A plain `def` runs there in a thread, and an `async def` on trio, or on asyncio
if the package asks for that.

```python
from supervisor.sdk import Context, tool


@tool
async def count(ctx: Context, path: str) -> int:
    "Count the lines of a file."
    result = await ctx.exec(["wc", "-l", ctx.path(path)], check=True)
    return int(result.stdout.split()[0])
```

A package may also define two hooks, async or not, with or without `ctx`. `activate` runs at each
start of a worker, before any call; if it raises, the version does not start. `dispose` runs when
the worker is retired, after its calls, commands and jobs have ended, and cannot run commands.
"""

from supervisor._common.images import Image
from supervisor._common.outcomes import NothingDone, Receipt
from supervisor._worker import (
    BlockingContext,
    Context,
    Part,
    PartBuilder,
    PastJob,
    Secret,
    settings,
    tool,
)

__all__ = [
    "BlockingContext",
    "Context",
    "Image",
    "NothingDone",
    "Part",
    "PartBuilder",
    "PastJob",
    "Receipt",
    "Secret",
    "settings",
    "tool",
]
