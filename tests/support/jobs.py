"""A package that starts jobs, for the tests of who owns them."""

from support.running import SLEEP, UNTIL_ASLEEP

# It outlasts SIGTERM, so whoever was answered too early would find it alive.
STUBBORN = f"trap '' TERM; setsid {SLEEP} & {UNTIL_ASLEEP}; echo ready; wait"
LEAVES_A_DAEMON = f"setsid {SLEEP} >/dev/null 2>&1 & {UNTIL_ASLEEP}"

JOBS = f"""
@tool
async def start(ctx, name: str, script: str = {STUBBORN!r}):
    job = await ctx.start_job(name, ["sh", "-c", script], grace=0.1)
    await job.wait_for_line("ready")
    return job.pid

@tool
async def daemon(ctx):
    result = await ctx.exec(["sh", "-c", {LEAVES_A_DAEMON!r}], daemons="keep", linger=0)
    return [each.pid for each in result.daemons]

@tool
async def names(ctx):
    return list(ctx.jobs)

@tool
async def sh(ctx, script: str):
    return (await ctx.exec(["sh", "-c", script])).stdout

@tool
async def die(ctx):
    os._exit(1)
"""
