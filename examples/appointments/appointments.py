"""Books appointments at the service whose address is in the workspace's `appointments.url`."""

import json
from urllib.parse import quote

from supervisor.sdk import Context, NothingDone, Receipt, tool

COULD_NOT_CONNECT = 7  # curl's exit code


async def ask(ctx: Context, key: str, *options: str) -> tuple[int, dict | None]:
    url = f"{ctx.path('appointments.url').read_text()}/bookings/{quote(key, safe='')}"
    curl = ["curl", "--silent", "--show-error", "--noproxy", "*", "--write-out", "%{http_code}"]
    result = await ctx.exec([*curl, *options, url], timeout=10)
    if result.code == COULD_NOT_CONNECT:
        raise NothingDone("The service is down.")
    if not result.ok:
        raise ConnectionError(result.stderr.strip())  # it may have had our request
    return int(result.stdout[-3:]), json.loads(result.stdout[:-3] or "null")


async def lookup(ctx: Context, key: str) -> Receipt | None:
    """Only the service's own record confirms a booking."""
    _, booking = await ask(ctx, key)
    if booking is None:
        return None
    return Receipt({"who": booking["who"], "slot": booking["slot"]}, booking["number"])


@tool(reconcile=lookup)
async def book(ctx: Context, who: str, slot: str) -> int:
    """Book a slot, and give the booking's number. It needs a key."""
    if ctx.key is None:
        raise NothingDone("Give a key, so that a lost reply cannot book twice.")
    body = json.dumps({"who": who, "slot": slot})
    status, booking = await ask(ctx, ctx.key, "--request", "PUT", "--data-raw", body)
    if status == 409:
        raise NothingDone(f"{slot} is taken.")
    return booking["number"]
