"""A change of settings takes effect as a promotion does, and secrets stay out of sight."""

import dataclasses
import json
from pathlib import Path

import pytest

from supervisor._api import calls
from supervisor._common.location import Location
from supervisor._common.masking import MASKED
from supervisor._store import Settings
from supervisor.errors import ExecError
from support.packages import events, install
from support.running import appears, failure
from support.versions import contents, generations, kinds, opened, recorded

PACKAGE = """
    from dataclasses import dataclass
    from supervisor.sdk import Secret, settings

    @settings
    @dataclass
    class Config:
        port: int = 80
        mood: str = "calm"
        token: Secret = ""

    async def activate(ctx):
        if ctx.settings.mood == "angry":
            print("dying with", ctx.settings.token)
            raise ValueError(f"will not start with {ctx.settings.token}")

    @tool
    async def get(ctx, script: str = ""):
        if script:
            await ctx.exec(["sh", "-c", script, ctx.settings.token], check=True)
        return ctx.settings

    @tool
    async def leak(ctx, how: str):
        token = ctx.settings.token
        exec(how)

    @tool
    async def report(ctx):
        await ctx.progress(f"using {ctx.settings.token}")
        await ctx.start_job(ctx.settings.token, ["sleep", "50"])
"""
TOKEN = "tok-4f1d0c9a7b/e2"


async def port(runtime):
    return (await runtime.call("demo.get"))["port"]


async def test_a_change_fails_no_call_and_lasts_over_a_restart(begin, gate):
    async with opened() as runtime:
        digest = await install(runtime, ".", "demo", PACKAGE)
        under_way = await begin(runtime.call("demo.get", {"script": f"touch running; {gate.wait}"}))
        await appears("running")
        change, seen = await begin(runtime.config("demo", {"port": "8080"}, reason="why")), []
        while not change.settled.is_set():
            seen.append(await port(runtime))
        assert (await change.result()).settings == {"port": "8080"}
        assert await port(runtime) == 8080
        assert seen == sorted(seen) and seen[0] == 80
        gate.open()
        assert (await under_way.result())["port"] == 80
        await runtime.config("demo", {"port": "8080"})  # which changes nothing
    async with opened() as runtime:
        assert await port(runtime) == 8080
    assert kinds() == ["promoted", "configured"]
    event = events(".")[-1]
    assert (event.digest, event.reason, event.details["set"]) == (digest, "why", ["port"])


async def test_settings_that_do_not_fit_or_do_not_start_leave_the_old_ones_and_blame_no_version():
    async with opened() as runtime:
        await runtime.config("demo", {"port": 1})
        first = await install(runtime, ".", "demo", PACKAGE)
        error = await failure("INVALID_ARGUMENT", runtime.config("demo", {"port": "http"}))
        assert "The setting 'port'" in error.message
        angry = runtime.config("demo", {"mood": "angry", "port": 2})
        assert "will not start" in (await failure("CANDIDATE_REJECTED", angry)).message
        assert await port(runtime) == 1
        assert (await runtime.config("demo")).settings == {"port": 1}
        await install(runtime, ".", "demo", PACKAGE + "    # second")
        assert await runtime.rollback("demo") == first
    assert kinds().count("settings_rejected") == 2


async def test_settings_that_cannot_be_recorded_do_not_stay_in_effect(disk):
    async with opened(open_database=disk.open) as runtime:
        await install(runtime, ".", "demo", PACKAGE)
        disk.fail("configured")
        await failure("STATE_WRITE_FAILED", runtime.config("demo", {"port": 2}))
        assert await port(runtime) == 80
    assert recorded().settings.values() == {}


async def test_each_version_gets_only_the_settings_that_it_declares():
    needs_more = PACKAGE.replace("port: int = 80", "host: str\n        port: int = 80")
    async with opened() as runtime:
        await install(runtime, ".", "demo", PACKAGE)
        error = await failure("CANDIDATE_REJECTED", install(runtime, ".", "demo", needs_more))
        assert "`supervisor config demo host=VALUE`" in error.message
        [warning] = (await runtime.config("demo", {"host": "here"})).warnings
        assert "does not declare it" in warning
        assert "host" not in await runtime.call("demo.get")
        await install(runtime, ".", "demo", needs_more)
        assert (await runtime.call("demo.get"))["host"] == "here"
        await failure("INVALID_ARGUMENT", runtime.config("demo", unset=["host"]))


async def test_a_setting_can_cure_a_package_that_was_given_up_on():
    dies = PACKAGE.replace('== "angry"', '== "calm" and os.path.exists("spoilt")')
    async with opened() as runtime:
        await install(runtime, ".", "demo", dies)
    Path("spoilt").touch()
    async with opened() as runtime:
        await failure("UNAVAILABLE", port(runtime))
        assert recorded().unavailable
        await runtime.config("demo", {"mood": "cured"})
        assert await port(runtime) == 80
    assert not recorded().unavailable


async def test_a_change_of_settings_heeds_a_hold_and_bad_input_changes_nothing():
    async with opened() as runtime:
        held = await runtime.hold(["demo"], holder="ada", ttl=600)
        await failure("HELD", runtime.config("demo", {"a": 1}))
        for bad in ({"values": {"a b": 1}}, {"values": {"a": 1}, "unset": ["a"]}, {"unset": "ab"}):
            await failure("INVALID_ARGUMENT", runtime.config("demo", **bad, token=held.token))
        await failure("TOO_LARGE", runtime.config("demo", {"a": "x" * 2**20}, token=held.token))
        assert (await runtime.config("demo", {"b": [1]}, token=held.token)).settings == {"b": [1]}


async def test_a_secret_reaches_its_tool_and_shows_nowhere_else(begin, gate):
    shown = []

    async def refused(code, awaitable):
        error = await failure(code, awaitable)
        assert MASKED in error.message
        shown.append([str(error), error.args, error.details, getattr(error, "result", None)])

    async def leak(code, how):
        await refused(code, runtime.call("demo.leak", {"how": how}))

    async with opened(log=lambda *event, **fields: shown.append([event, fields])) as runtime:
        # It is given as a plain value, and becomes secret because a version declares it so.
        await runtime.config("demo", {"token": TOKEN})
        await install(runtime, ".", "demo", PACKAGE)
        assert (await runtime.call("demo.get"))["token"] == TOKEN
        assert (await runtime.config("demo")).settings == {"token": MASKED}
        await leak("TOOL_FAILED", "ctx.log.info('using', token=token); raise KeyError(token)")
        await leak("MINE", "raise SupervisorError('MINE', token, detail=[token])")
        await refused("EXEC_FAILED", runtime.call("demo.get", {"script": "echo $0; exit 1"}))
        await runtime.request(calls.CallRequest("demo.report", b"{}", []), shown.append)
        call = await begin(runtime.call("demo.get", {"script": f"env >env; {gate.wait}"}))
        await appears("env")
        [generation] = await generations(runtime)
        shown += [generation, Path(f"/proc/{generation.worker_pid}/environ").read_bytes()]
        gate.open()
        await call.result()
        await refused("CANDIDATE_REJECTED", runtime.config("demo", {"mood": "angry"}))
        await leak("WORKER_LOST", "for each in token: os.write(2, each.encode())\nos._exit(3)")
    assert calls.Progress(message=f"using {MASKED}") in shown
    assert {"crashed", "settings_rejected", "jobs_stopped"} <= set(kinds())
    shown += [Path("env").read_text(), list(map(dataclasses.asdict, events(".")))]
    assert TOKEN not in repr(shown)
    log = Path(Location(".").log_of("demo")).read_text()
    assert f"token={MASKED}" in log and f"dying with {MASKED}" in log
    [holder] = [path for path, data in contents(Location(".").state).items() if b"4f1d0c9a" in data]
    assert (holder.name, holder.stat().st_mode & 0o777) == ("state.db", 0o600)


async def test_a_secret_that_is_replaced_or_unset_leaves_no_trace_in_the_state_folder():
    async with opened() as runtime:
        await runtime.config("demo", secrets={"a": "first-" * 2000, "b": "second-secret"})
        assert (await runtime.config("demo", {"a": "1"}, unset=["b"])).settings == {"a": MASKED}
    stored = b"".join(contents(Location(".").state).values())
    assert b"first-" not in stored and b"second-secret" not in stored


def test_each_string_inside_a_secret_is_masked_whether_it_was_given_as_json_or_as_text():
    login = {"port": 5432, "passwords": ["hunter2"], "then": "something else entirely"}
    for value in (login, json.dumps(login)):
        mask = Settings({"login": json.dumps(value)}, frozenset(["login"])).mask()
        assert mask("hunter2 fails on port 5432") == f"{MASKED} fails on port 5432"
    for odd in (1234, "1234", "[" * 10_000):
        assert Settings({"a": json.dumps(odd)}, frozenset("a")).mask()(str(odd)) == MASKED


async def test_shutdown_masks_the_command_line_of_a_survivor(monkeypatch):
    def left_a_survivor(spec, _):
        return ExecError("EXEC_CLEANUP", f"{spec.argv} left processes.", pids=[])

    with pytest.raises(ExecError) as caught:
        async with opened() as runtime:
            await runtime.config("demo", secrets={"token": TOKEN})
            await install(runtime, ".", "demo", PACKAGE)
            with monkeypatch.context() as patch:
                patch.setattr("supervisor._service.workers.host.cleanup_error", left_a_survivor)
                await runtime.call("demo.get", {"script": "true"})
    assert MASKED in caught.value.message and TOKEN not in caught.value.message


async def test_a_secret_with_a_space_at_an_end_is_kept_with_a_warning_since_nobody_can_see_it():
    async with opened() as runtime:
        changed = await runtime.config("demo", secrets={"a": "pasted ", "b": "two words"})
    [warning] = [each for each in changed.warnings if "white space" in each]
    assert "'a'" in warning and "pasted" not in warning
    assert recorded().settings.values() == {"a": "pasted ", "b": "two words"}
