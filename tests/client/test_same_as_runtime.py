"""A client gives the results and the errors that a `Runtime` gives."""

import asyncio
import contextlib
import dataclasses
import inspect
from pathlib import Path

import pytest
import trio

from supervisor.client import connect, connect_async
from supervisor.errors import ExecError, SupervisorError
from supervisor.runtime import open_runtime
from supervisor.sdk import NothingDone
from support import cli, processes
from support.packages import write_package

DEMO = """
    from supervisor.sdk import NothingDone

    @tool
    async def echo(ctx, value):
        return value

    @tool
    async def fail(ctx, how: str):
        if how == "command":
            await ctx.exec(["sh", "-c", r"printf '\\377'; exit 3"], check=True, text=False)
        if how == "declines":
            raise NothingDone("Not now.", why="rain")
        raise SupervisorError("OWN_CODE", "Mine.", result=1, outcome="not_sent")

    @tool
    async def variable(ctx):
        return ctx.env.get("CHANGING")
"""


@dataclasses.dataclass
class Booking:
    room: Path


class Awaited:
    """Lets one script drive a blocking client and an async one."""

    def __init__(self, target):
        self._target = target

    def __getattr__(self, name):
        async def method(*arguments, **keywords):
            result = getattr(self._target, name)(*arguments, **keywords)
            return await result if inspect.isawaitable(result) else result

        return method


@contextlib.asynccontextmanager
async def opened(kind):
    async with contextlib.AsyncExitStack() as stack:
        if kind == "blocking":
            yield Awaited(stack.enter_context(connect()))
        else:
            opener = open_runtime(".") if kind == "runtime" else connect_async()
            yield await stack.enter_async_context(opener)


async def error_of(code, awaitable):
    with pytest.raises(SupervisorError) as raised:
        await awaitable
    assert raised.value.code == code, raised.value
    return raised.value


async def use_calls(api, monkeypatch):
    assert await api.call("demo.echo", {"value": [Path("é"), None]}) == ["é", None]
    for wrong in ({"value": float("nan")}, {"value": object()}, [1]):
        await error_of("INVALID_ARGUMENT", api.call("demo.echo", wrong))
    await error_of("INVALID_ARGUMENT", api.call("demo.echo", timeout="soon"))
    await error_of("INVALID_ARGUMENT", api.call("demo.echo", timeout=float("nan")))
    assert await api.call("demo.echo", {"value": 1}, timeout=float("inf")) == 1
    for value in ("first", "second"):
        monkeypatch.setenv("CHANGING", value)
        assert await api.call("demo.variable") == value

    failed = await error_of("EXEC_FAILED", api.call("demo.fail", {"how": "command"}, key="k"))
    assert isinstance(failed, ExecError)
    assert (failed.result.code, failed.result.stdout, failed.result.argv[:1]) == (
        3,
        b"\xff",
        ("sh",),
    )
    declined = await error_of("TOOL_FAILED", api.call("demo.fail", {"how": "declines"}))
    assert (type(declined), declined.details) == (NothingDone, {"why": "rain"})
    own = await error_of("OWN_CODE", api.call("demo.fail", {"how": "own"}))
    assert (type(own), own.details) == (SupervisorError, {"result": 1, "outcome": "not_sent"})

    [open_call] = (await api.operations()).operations
    assert (open_call.key, open_call.state) == ("k", "unknown")
    assert await api.resolve("k", done=True, value=Booking(Path("hall"))) is None
    assert await api.call("demo.fail", {"how": "command"}, key="k") == {"room": "hall"}


async def use_changes(api, first):
    await error_of("INVALID_ARGUMENT", api.hold("demo", "ada", 60))
    hold = await api.hold(["demo"], "ada", 60)
    await error_of("HELD", api.stop("demo"))
    assert (await api.stop("demo", token=hold.token)).digest == first
    assert (await api.status()).packages["demo"].state == "stopped"
    assert (await api.renew(hold.token, 120)).expires_at > hold.expires_at
    assert (await api.release(hold.token)).changed

    second = await api.stage(write_package(".", "second", DEMO + "    # two\n"), "demo")
    Path("contract.py").write_text("def test_passes(): pass\n")
    assert (await api.set_contract("demo", "contract.py")).tests == ["test_passes"]
    assert (await api.get_contract("demo")).source == "def test_passes(): pass\n"
    evidence = await api.check("demo", second)
    assert [(test.name, test.outcome) for test in evidence.tests] == [("test_passes", "passed")]
    assert (await api.accept(evidence.evidence)).digest == second
    await error_of("APPROVAL_REQUIRED", api.remove_contract("demo"))
    assert (await api.remove_contract("demo", approve=True)).changes.dropped == ["test_passes"]

    await error_of("NOT_FOUND", api.rollback("demo"))
    assert (await api.start("demo")).digest == first
    assert [tool.name for tool in (await api.tools("demo")).tools][:1] == ["demo.echo"]
    assert (await api.show("demo", second[:8])).source.endswith("# two\n")
    assert (await api.remove("demo", first)).ending_jobs == []
    assert (await api.gc(dry_run=True)).removed == []
    assert (await api.backup("copy")).versions == 2
    events = (await api.history("demo")).events
    assert [dataclasses.asdict(event) for event in events] == cli.document("history", "demo")[
        "events"
    ]
    assert events[-1].actor.endswith(" via python")


@pytest.mark.parametrize("kind", ["runtime", "blocking", "asyncio"])
def test_every_method_gives_the_same_results_and_errors(kind, monkeypatch):
    async def script():
        async with opened(kind) as api:
            first = await api.promote("demo", await api.stage(write_package(".", "demo", DEMO)))
            await use_calls(api, monkeypatch)
            await use_changes(api, first)
            assert await api.shutdown() is None
            assert processes.alive() == []

    asyncio.run(script()) if kind == "asyncio" else trio.run(script)
