"""The package that the fleet serves. Each version is this file with two assignments added."""

import os

from supervisor.sdk import Context, tool

VERSION, FAILS_ON = 0, []


async def activate(ctx):
    if os.environ["CLUSTER_NODE"] in FAILS_ON:
        raise RuntimeError("This candidate is bad here.")


@tool
async def ping(ctx: Context) -> None:
    await ctx.exec(["true"], check=True)


@tool
async def plain(ctx: Context, argv: list[str], stem: str, witness: str) -> str:
    with open(witness, "w"):  # so a tool that is still at work counts as a survivor too
        with open(f"{stem}.tools", "a") as file:
            file.write(f"{VERSION}\n")
        await ctx.exec(argv, check=True, timeout=None, linger=0, grace=0.2)
    return stem


@tool
async def keyed(ctx: Context, argv: list[str], stem: str, witness: str) -> str:
    return await plain(ctx, argv, stem, witness)


@tool(idempotent=True)
async def idempotent(ctx: Context, argv: list[str], stem: str, witness: str) -> str:
    return await plain(ctx, argv, stem, witness)
