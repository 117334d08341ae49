"""A package, `pay`, whose tools write each of their runs in a ledger and then do as a test says.

The workspace is the current folder.
"""

import contextlib
import json
from pathlib import Path

from supervisor._common.location import Location
from supervisor._store import keys
from supervisor._store.store import Store, reading
from support.packages import events, write_package
from support.running import failure, pid_in
from support.versions import begin_in

_BODY = """
import contextlib, inspect, json
from supervisor.sdk import NothingDone, Receipt

def throw(error):
    raise error

async def obey(file, ctx):
    result = eval(Path(file).read_text()) if Path(file).exists() else None
    return await result if inspect.isawaitable(result) else result

async def followed_by(work, then):
    with contextlib.suppress(BaseException):  # cancellation too
        await work
    then()

async def act(ctx, **arguments):
    with open("ledger", "a") as ledger:
        print(json.dumps([ctx.key, arguments]), file=ledger)
    await obey("after", ctx)
    return f"{label} run {{len(Path('ledger').read_text().splitlines())}}"

async def lookup(ctx, key):
    Path("asked").write_text(key)
    return await obey("receipt", ctx)

@tool
async def once(ctx: Context, amount: float, {more}) -> str:
    return await act(ctx, amount=amount, to=to)

@tool(reconcile=lookup)
async def checked(ctx: Context, amount: float, {more}) -> str:
    return await act(ctx, amount=amount, to=to)

@tool(idempotent={idempotent})
async def again(ctx: Context, amount: float, {more}) -> str:
    return await act(ctx, amount=amount, to=to)

@tool(reconcile=lookup, idempotent=True)
async def both(ctx: Context, amount: float, {more}) -> str:
    return await act(ctx, amount=amount, to=to)
{extra}
"""

FIVE = {"amount": 5}
FAIL = "throw(RuntimeError('card 4242'))"
NOTHING = "throw(NothingDone('Declined.', why='funds'))"
RECEIPT = "Receipt({'amount': 5}, 'from the bank')"


def package(label="v1", *, more="to: str = 'ann'", idempotent=True, extra=""):
    body = _BODY.format(label=label, more=more, idempotent=idempotent, extra=extra)
    return write_package(".", "pay", body)


def given(**options):
    """A history in which the package was promoted. It costs no worker."""
    with contextlib.closing(Store(Location("."))) as store:
        digest = store.stage("pay", package(**options).read_bytes(), "tester")
        store.record("promoted", "pay", digest, actor="tester")
    return digest


async def promote(runtime, label, **options):
    return await runtime.promote("pay", await runtime.stage(package(label, **options)))


def after_acting(expression):
    """From now on a tool evaluates this, and awaits it if it can, once it is in the ledger."""
    Path("after").write_text(expression)


def lookup_gives(expression):
    Path("receipt").write_text(expression)


def shell(script, **options):
    return f"ctx.exec(['sh', '-c', {script!r}], **{options!r})"


def outlasting_term(gate):
    """A command that writes `waiting`, then `termed` at SIGTERM, and stays until the gate opens."""
    stay = f"stay() {{ trap '' TERM; touch termed; {gate.wait}; exit; }}; trap stay TERM"
    # Forked before the trap is set: a child that has yet to reset it would swallow its SIGTERM.
    return shell(f"sleep 50 & {stay}; echo $$ >waiting; wait", grace=50)


def runs(key):
    """The arguments of each run of a tool under this key."""
    lines = Path("ledger").read_text().splitlines() if Path("ledger").exists() else []
    return [arguments for its_key, arguments in map(json.loads, lines) if its_key == key]


def story(key):
    return [event.kind for event in events(".") if event.details.get("key") == key]


def listed():
    """The state of each key that `operations` shows."""
    with reading(Location(".")) as database:
        return {each["key"]: each["state"] for each in keys.unsettled(database, Location("."))}


async def refused(code, outcome, call):
    error = await failure(code, call)
    assert error.details.get("outcome") == outcome, error
    return error


async def unknown(call):
    return await refused("OUTCOME_UNKNOWN", "unknown", call)


async def leave_unknown(runtime, tool, key, arguments=FIVE):
    after_acting(FAIL)
    await refused("TOOL_FAILED", "unknown", runtime.call(tool, arguments, key=key))
    after_acting("None")


async def held(nursery, call, gate, around="{}"):
    """A call that has acted, and whose command, `pid`, waits at the gate."""
    Path("waiting").unlink(missing_ok=True)
    after_acting(around.format(shell(f"echo $$ >waiting; {gate.wait}")))
    background = await begin_in(nursery, call)
    background.pid = await pid_in("waiting")
    after_acting("None")
    return background
