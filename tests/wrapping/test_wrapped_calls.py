"""A wrapped server's tools, as callers that do not speak MCP see them."""

import os
import signal

import pytest
import trio

from supervisor.runtime import open_runtime
from support import processes
from support.calls import logged
from support.running import SLEEP, failure, has_ended
from support.wrapping import promote


@pytest.fixture
async def runtime():
    async with open_runtime(".") as runtime:
        await promote(runtime, "v1", "chatty")
        yield runtime


async def reply(runtime, expression):
    return await runtime.call("srv.reply", {"text": expression})


async def test_a_result_becomes_a_value_and_an_error_is_raised(runtime):
    assert await runtime.call("srv.Echo.back-1", {"count": 10**30}) == {"count": 10**30}
    assert await reply(runtime, "{'result': text('x' * 3_000_000)}") == "x" * 3_000_000
    assert await reply(runtime, "{'result': {'content': []}}") is None
    image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    link = {"type": "resource_link", "uri": "a:b", "name": "b"}
    shown, kept = await reply(runtime, repr({"result": {"content": [image, link]}}))
    assert (shown["$type"], shown["data"], kept) == ("supervisor.Image", "AAAA", link)

    error = await failure("TOOL_FAILED", runtime.call("srv.sh", {"text": "echo no; exit 1"}))
    assert error.message.strip() == "srv.sh failed: no"
    await failure("INVALID_ARGUMENT", reply(runtime, "{'error': {'code': -32602, 'message': ''}}"))
    await failure("TOOL_FAILED", reply(runtime, "{'result': 3}"))
    await failure("TOO_LARGE", reply(runtime, "{'result': text('x' * 17_000_000)}"))
    error = await failure("TOOL_FAILED", reply(runtime, "{'result': text('x' * 51_000_000)}"))
    assert "answer is over" in error.message
    for name in ("srv.missing", "srv.(any)"):
        await failure("NOT_FOUND", runtime.call(name))
    assert await runtime.call("srv.label") == "v1"
    assert "Listening on stdio" in await logged(".", "srv", "Listening")


async def test_the_list_of_tools_has_every_page_and_follows_the_server(runtime):
    async def names():
        return [tool.name for tool in (await runtime.tools("srv")).tools]

    assert len(await names()) == 7
    await runtime.call("srv.grow", {"text": "fresh"})

    async def has_grown():
        return "srv.fresh" in await names()

    await processes.until(has_grown)
    assert await runtime.call("srv.fresh") == "v1"


async def test_a_cancellation_is_passed_on_and_the_server_stays(runtime):
    pid = await runtime.call("srv.pid")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(runtime.call, "srv.stall")
        await logged(".", "srv", "stalling")
        nursery.cancel_scope.cancel()
    assert "cancelled" in await logged(".", "srv", "cancelled")
    assert await runtime.call("srv.pid") == pid


async def test_a_key_acts_once(runtime, workspace):
    arguments = {"text": f"echo x >>{workspace}/effects"}
    for _ in range(2):
        await runtime.call("srv.sh", arguments, key="once")
    assert await trio.Path("effects").read_text() == "x\n"


async def test_a_server_that_dies_fails_its_call_leaves_nothing_and_is_restarted(runtime):
    first = await runtime.call("srv.pid")
    await runtime.call("srv.sh", {"text": f"setsid {SLEEP} >/dev/null 2>&1 &"})
    await processes.until(lambda: processes.named("sleep"))
    error = await failure("WORKER_LOST", reply(runtime, f"os.kill(os.getpid(), {signal.SIGKILL})"))
    assert "The wrapped server was killed by SIGKILL" in error.message
    assert processes.named("sleep") == []
    assert await runtime.call("srv.pid") != first


@pytest.mark.parametrize(
    ("expression", "ending"),
    [
        ("os.close(1) or signal.pause()", "closed its stdout"),
        ("subprocess.Popen(['sleep', '50']) and os._exit(3)", "exited with 3"),
    ],
)
async def test_a_server_is_lost_once_either_it_or_its_stdout_has_ended(runtime, expression, ending):
    error = await failure("WORKER_LOST", reply(runtime, expression))
    assert f"The wrapped server {ending}." in error.message


@pytest.mark.parametrize("end", ["stop", "killed worker"])
async def test_all_that_a_server_started_ends_with_its_generation(runtime, end):
    pid = int(await runtime.call("srv.pid"))
    await runtime.call("srv.sh", {"text": f"trap '' TERM; setsid {SLEEP} >/dev/null 2>&1 &"})
    await processes.until(lambda: processes.named("sleep"))
    if end == "killed worker":
        os.kill((await runtime.status()).packages["srv"].worker_pid, signal.SIGKILL)
    else:
        await runtime.stop("srv")
    await processes.until(lambda: has_ended(pid) and not processes.named("sleep"))


async def test_settings_are_its_environment_and_a_secret_is_masked(runtime, workspace):
    changed = await runtime.config("srv", {"LEVEL": "3"}, secrets={"API_KEY": "hunter2hunter2"})
    assert changed.warnings == []
    script = "echo $LEVEL $API_KEY $SUPERVISOR_WORKSPACE"
    assert await runtime.call("srv.sh", {"text": script}) == f"3 hunter2hunter2 {workspace}\n"
    error = await failure("TOOL_FAILED", runtime.call("srv.sh", {"text": f"{script}; exit 1"}))
    assert "3 ********" in error.message


async def test_a_confined_server_writes_only_where_it_may(runtime, workspace):
    os.mkdir("out")
    await promote(runtime, "v2", sandbox=True, write=["out"])
    await runtime.call("srv.sh", {"text": f"cat server.py >{workspace}/out/copy"})
    await failure("TOOL_FAILED", runtime.call("srv.sh", {"text": f"touch {workspace}/other"}))
    await failure("TOOL_FAILED", runtime.call("srv.sh", {"text": "ls ../../../../state.db"}))
    await promote(runtime, "v3")
    await runtime.call("srv.sh", {"text": f"touch {workspace}/other; ls ../../../../state.db"})
