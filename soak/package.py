"""The package that the soak serves. Each version is this file with a line added."""

import dataclasses
import os

import trio

from supervisor.errors import ExecError
from supervisor.sdk import Context, NothingDone, Receipt, tool


async def activate(ctx):
    """Each step is one that a kill or a shortage can spoil, with no fault of the version's."""
    await ctx.exec(["true"], check=True)
    await trio.to_thread.run_sync(os.getpid)
    async with ctx.start(["cat"], timeout=55) as job:
        await job.write("up\n")
        await job.wait_for_line("up")
        await job.listening_ports()


@tool
async def ping(ctx: Context) -> None:
    await ctx.exec(["true"], check=True)


# Commands. Each tool reports what it saw, and judges nothing.


def facts(result):
    found = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    return found | {"argv": None, "daemons": len(result.daemons), "leftovers": None}


@tool
async def run(ctx: Context, argv: list[str], options: dict) -> dict:
    try:
        return facts(await ctx.exec(argv, **options)) | {"error": None}
    except ExecError as error:
        seen = facts(error.result) if error.result else {}
        return seen | error.details | {"error": error.code, "message": error.message}


@tool
async def feed(ctx: Context, argv: list[str], options: dict) -> dict:
    return await run(ctx, argv, options | {"input": b"x" * 300_000})


@tool
async def give_up(ctx: Context, argv: list[str], options: dict) -> dict:
    with trio.move_on_after(0.02):
        return await run(ctx, argv, options)
    return {"gave_up": True}


async def first_line(job):
    if not (line := await job.readline()):
        await job.wait()  # raises what ended it
    return line


@tool
async def converse(ctx: Context, argv: list[str], options: dict) -> dict:
    async with ctx.start(argv, **options) as job:
        await job.write("hello\n")
        return {"line": await first_line(job)}


@tool
async def wait_to_be_left(ctx: Context, argv: list[str], options: dict) -> None:
    async with ctx.start(argv, **options) as job:
        await first_line(job)
        while not await job.poll():
            await ctx.progress("running")  # again and again, since a report may be dropped
            await trio.sleep(0.05)
        await job.wait()


@tool
async def start_named(ctx: Context, argv: list[str], options: dict) -> dict:
    name = options.pop("name")
    if name in ctx.jobs:
        await ctx.jobs[name].stop()
    return {"line": await first_line(await ctx.start_job(name, argv, **options))}


# Keyed calls. An effect is a line in the file named after the key.

# Deaf to SIGTERM and slow, so that it can go on to act after its runtime was killed.
ACT = 'trap "" TERM; sleep 0.03; echo $$ >>"$1"'
# Idempotent, but only while no two attempts overlap.
ACT_ONCE = f'[ -s "$1" ] || {{ {ACT}; }}'


async def act(ctx, script, mishap):
    path = ctx.path(f"effects/{ctx.key}")
    runs = path.with_suffix(".runs")
    mishap = None if runs.exists() else mishap
    with runs.open("a") as file:
        file.write("run\n")
    if mishap == "declines":
        raise NothingDone("Not this time.")
    if mishap == "fails before":
        raise RuntimeError(mishap)
    await ctx.exec(["sh", "-c", script, "sh", path], check=True)
    if mishap == "fails after":
        raise RuntimeError(mishap)
    return path.read_text()


async def look_up(ctx, key):
    path = ctx.path(f"effects/{key}")
    effect = path.read_text() if path.exists() else ""
    return Receipt({"mishap": key.partition(":")[2]}, effect) if effect else None


@tool
async def plain(ctx: Context, mishap: str) -> str:
    return await act(ctx, ACT, mishap)


@tool(reconcile=look_up)
async def reconciled(ctx: Context, mishap: str) -> str:
    return await act(ctx, ACT, mishap)


@tool(idempotent=True)
async def idempotent(ctx: Context, mishap: str) -> str:
    return await act(ctx, ACT_ONCE, mishap)


# For the controls.

hoard = []


@tool
async def leak(ctx: Context, what: str) -> None:
    if what == "zombie":
        os.waitid(os.P_PID, os.posix_spawnp("true", ["true"], {}), os.WEXITED | os.WNOWAIT)
    elif what == "descriptors":
        hoard.extend(os.pipe() for _ in range(4))
    else:
        hoard.append(b"x" * 32 * 2**20)
