"""Versions of `demo` for trying as canaries. See `support.versions` for the rest of their tools."""

from support import processes
from support.versions import kinds, source, stage

# `work` fails in a version for as long as the file LABEL.failing exists.
TOOLS = """
@tool
async def work(ctx: Context, code: str = "TOOL_FAILED") -> str:
    if os.path.exists(f"{LABEL}.failing"):
        raise SupervisorError(code, "it is failing")
    return LABEL

@tool
async def start_job(ctx: Context, script: str = "sleep 50") -> str:
    await ctx.start_job("job", ["sh", "-c", script])
    return LABEL
"""


async def staged(runtime, label, extra=""):
    return await stage(runtime, source(label, TOOLS + extra))


async def promoted(runtime, label, extra="", **terms):
    return await runtime.promote("demo", await staged(runtime, label, extra), **terms)


async def on_trial(runtime, *, old="", new="", percent=100, **terms):
    """v1 is active, and v2 is its canary. Returns their digests."""
    return await promoted(runtime, "v1", old), await promoted(
        runtime, "v2", new, canary=percent, **terms
    )


async def canary_of(runtime):
    return (await runtime.status()).packages["demo"].canary


async def counts(runtime):
    canary = await canary_of(runtime)
    return canary.calls, canary.failures, canary.incumbent_calls, canary.incumbent_failures


async def until_recorded(kind, times=1):
    await processes.until(lambda: kinds().count(kind) >= times)


async def until_decided(runtime):
    """Until the runtime has done all that the calls so far have made it begin."""
    await runtime.service.lifecycle.changes.wait_until_empty()
