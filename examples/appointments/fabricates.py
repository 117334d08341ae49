"""A negative control: its lookup takes its own note of an attempt for a confirmation."""

import json

from supervisor.sdk import Context, Receipt, tool

attempts = {}


async def lookup(ctx: Context, key: str) -> Receipt | None:
    return Receipt(attempts[key], 1) if key in attempts else None


@tool(reconcile=lookup)
async def book(ctx: Context, who: str, slot: str) -> int:
    attempts[ctx.key] = {"who": who, "slot": slot}
    url = f"{ctx.path('appointments.url').read_text()}/bookings/{ctx.key}"
    put = ["--request", "PUT", "--data-raw", json.dumps(attempts[ctx.key])]
    result = await ctx.exec(["curl", "--silent", "--noproxy", "*", *put, url], check=True)
    return json.loads(result.stdout)["number"]
