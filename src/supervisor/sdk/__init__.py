"""What a package imports.

@tool
async def count(ctx: Context, path: str) -> int:
    result = await ctx.exec(["wc", "-l", ctx.path(path)], check=True)
    return int(result.stdout.split()[0])
"""

from supervisor.sdk._context import Context
from supervisor.sdk._outcomes import NothingDone, Receipt
from supervisor.sdk._part import Part, PartBuilder
from supervisor.sdk._tool import tool

__all__ = ["Context", "NothingDone", "Part", "PartBuilder", "Receipt", "tool"]
