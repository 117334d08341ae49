"""The package that the phase `rollouts` serves. Each version adds a line that sets these two."""

import itertools
import os

import trio

from supervisor.sdk import Context, tool

SERIAL, FLAW = 0, None

_calls = itertools.count(1)


async def activate(ctx):
    await ctx.exec(["false" if FLAW == "cannot start" else "true"], check=True)


@tool
async def ping() -> None:
    pass


@tool
async def add(a: int, b: int) -> int:
    """The contract tests only this, so a version with any other flaw passes the gate."""
    return a + b + (FLAW == "fails its contract")


@tool
async def answer(ctx: Context, number: int, program: str | None) -> dict:
    await trio.sleep(0.01)  # so that most swaps and kills find a call under way
    if program:
        await ctx.exec([program], check=True)
    if FLAW == "crashes":
        os._exit(3)
    if FLAW == "always fails" or (FLAW == "often fails" and next(_calls) % 2):
        raise RuntimeError(FLAW)
    with ctx.path("finished.ledger").open("a") as ledger:
        ledger.write(f"{ctx.call_id} {number}\n")
    return {"serial": SERIAL, "number": number, "id": ctx.call_id}
