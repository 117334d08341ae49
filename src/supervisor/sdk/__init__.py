"""What a package imports.

@tool
async def count(ctx: Context, path: str) -> int:
    result = await ctx.exec(["wc", "-l", ctx.path(path)], check=True)
    return int(result.stdout.split()[0])
"""

from supervisor._common.outcomes import NothingDone, Receipt
from supervisor._worker import Context, Part, PartBuilder, tool

__all__ = ["Context", "NothingDone", "Part", "PartBuilder", "Receipt", "tool"]
