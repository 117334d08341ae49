"""The `__init__.py` of the folder that the phase `folders` serves. That adds the other files."""

import time
from dataclasses import dataclass
from pathlib import Path

import greeting

from supervisor.sdk import BlockingContext, Context, Secret, settings, tool

from .helper import NUMBER


@settings
@dataclass
class Config:
    revision: int
    token: Secret


def activate(ctx):
    print("starting with", ctx.settings.token)
    if ctx.settings.revision < 0:
        raise ValueError(f"cannot start with {ctx.settings.token}")


def facts(ctx):
    return {
        "helper": NUMBER,
        "data": int(Path(__file__).with_name("number.txt").read_text()),
        "release": greeting.VERSION,
        "revision": ctx.settings.revision,
        "token": ctx.settings.token,
    }


@tool
def blocking(ctx: BlockingContext, argv: list[str]) -> dict:
    with ctx.start(["cat"], timeout=55):
        ctx.exec(argv, check=True, linger=0, grace=0.02)
    return facts(ctx)


@tool
async def awaiting(ctx: Context, argv: list[str]) -> dict:
    async with ctx.start(["cat"], timeout=55):
        await ctx.exec(argv, check=True, linger=0, grace=0.02)
    return facts(ctx)


@tool
def stick(ctx: BlockingContext) -> None:
    time.sleep(55)
