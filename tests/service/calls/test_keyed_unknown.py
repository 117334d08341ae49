"""An attempt that ends without an answer is never repeated on a guess."""

from supervisor._common.limits import RESULT_BYTES
from supervisor.errors import ExecError
from supervisor.sdk import NothingDone
from support.packages import events
from support.payments import (
    FAIL,
    FIVE,
    NOTHING,
    after_acting,
    given,
    held,
    leave_unknown,
    listed,
    refused,
    runs,
    shell,
    story,
    unknown,
)
from support.running import failure, has_ended
from support.versions import opened


async def assert_stays_unknown(runtime, key, tool="pay.once"):
    after_acting("None")
    await unknown(runtime.call(tool, FIVE, key=key))
    assert len(runs(key)) == 1
    assert story(key) == ["call_started", "call_unknown"]
    assert listed()[key] == "unknown"


async def test_every_failure_of_a_tool_leaves_its_key_unknown(runtime):
    beside = "throw(ExceptionGroup('', [NothingDone('no'), SupervisorError('BUSY', 'later')]))"
    endings = [
        ("TOOL_FAILED", FAIL),
        ("EXEC_FAILED", shell("exit 1", check=True)),
        ("INVALID_ARGUMENT", "ctx.exec('not a list')"),
        ("BUSY", "throw(SupervisorError('BUSY', 'Nothing ran.', outcome='not_done'))"),
        ("TOOL_FAILED", beside),
        ("WORKER_LOST", "os._exit(1)"),
    ]
    for number, (code, ending) in enumerate(endings):
        key = f"key {number}"
        after_acting(ending)
        error = await refused(code, "unknown", runtime.call("pay.once", FIVE, key=key))
        assert error.details["key"] == key
        assert not isinstance(error, NothingDone)
        await assert_stays_unknown(runtime, key)
    await failure("CONFLICT", runtime.call("pay.once", {"amount": 6}, key="key 0"))
    assert "4242" not in repr(events("."))


async def test_what_a_stopped_attempt_answers_is_dropped(runtime, nursery, begin, gate, mock_clock):
    mock_clock.rate = 1
    for key, late in [("value", "'late'"), ("nothing", NOTHING)]:
        call = runtime.call("pay.once", FIVE, key=key)
        call = await held(nursery, call, gate, f"followed_by({{}}, lambda: {late})")
        waiting = await begin(runtime.call("pay.once", FIVE, key=key))
        call.scope.cancel()
        await unknown(waiting.result())
        assert has_ended(call.pid)
        await assert_stays_unknown(runtime, key)

    call = await held(nursery, runtime.call("pay.once", FIVE, key="timeout", timeout=1000), gate)
    mock_clock.jump(1000)
    await refused("CALL_TIMEOUT", "unknown", call.result())
    await assert_stays_unknown(runtime, "timeout")


async def test_shutdown_records_what_it_lets_finish_and_what_it_stops(nursery, begin, gate):
    given()
    async with opened() as runtime:
        finishing = await held(nursery, runtime.call("pay.once", FIVE, key="finished"), gate)
        await begin(runtime.shutdown(drain=50))
        await refused("SHUTTING_DOWN", None, runtime.call("pay.once", FIVE, key="late"))
        gate.open()
        assert await finishing.result() == "v1 run 1"
    async with opened() as runtime:
        assert await runtime.call("pay.once", FIVE, key="finished") == "v1 run 1"
        stopped = await held(nursery, runtime.call("pay.once", FIVE, key="stopped"), gate)
        await runtime.shutdown(drain=0)
        await refused("SHUTTING_DOWN", "unknown", stopped.result())
    assert listed() == {"stopped": "unknown"}


async def test_nothing_done_frees_the_key(runtime):
    for ending in (NOTHING, "throw(ExceptionGroup('', [NothingDone('Declined.', why='funds')]))"):
        after_acting(ending)
        error = await refused("TOOL_FAILED", "not_done", runtime.call("pay.once", FIVE, key="a"))
        assert isinstance(error, NothingDone)
        assert error.details["why"] == "funds"
        assert listed() == {}
    await refused("TOOL_FAILED", None, runtime.call("pay.once", FIVE))
    after_acting("None")
    assert await runtime.call("pay.again", {"amount": 6}, key="a") == "v1 run 4"
    assert story("a") == [*["call_started", "call_not_done"] * 2, "call_started", "call_done"]


async def test_a_surviving_process_leaves_a_key_unknown_despite_nothing_done(
    runtime, nursery, gate, monkeypatch
):
    call = runtime.call("pay.again", FIVE, key="a")
    call = await held(nursery, call, gate, f"followed_by({{}}, lambda: {NOTHING})")
    survivor = ExecError("EXEC_CLEANUP", "It lives.", pids=[call.pid])
    with monkeypatch.context() as patch:  # the command of some other call leaves a survivor
        patch.setattr("supervisor._service.workers.host.cleanup_error", lambda *_: survivor)
        after_acting(shell("true"))
        await runtime.call("pay.once", FIVE)
    gate.open()
    error = await refused("TOOL_FAILED", "unknown", call.result())
    assert not isinstance(error, NothingDone)
    await assert_stays_unknown(runtime, "a", "pay.again")


async def test_resolve_records_a_decision_about_an_unknown_key_only(runtime, nursery, gate):
    for key in ("yes", "null", "no"):
        await leave_unknown(runtime, "pay.once", key)
    for wrong in [
        {"done": False, "value": 1},
        {"done": "yes"},
        {"done": True, "value": float("nan")},
        {"done": True, "reason": 1},
    ]:
        await failure("INVALID_ARGUMENT", runtime.resolve("yes", **wrong))
    await failure("NOT_FOUND", runtime.resolve("never", done=True))

    await runtime.resolve("yes", done=True, value={"number": 7}, reason="on the statement")
    decision = events(".")[-1]
    assert (decision.kind, decision.reason) == ("resolved", "on the statement")
    assert decision.details == {"key": "yes", "tool": "pay.once", "outcome": "done"}
    await runtime.resolve("null", done=True)
    await runtime.resolve("no", done=False)
    assert listed() == {}
    await failure("CONFLICT", runtime.resolve("yes", done=False))
    assert await runtime.call("pay.once", FIVE, key="yes") == {"number": 7}
    assert await runtime.call("pay.once", FIVE, key="null") is None
    await failure("CONFLICT", runtime.call("pay.once", {"amount": 6}, key="yes"))

    second = await held(nursery, runtime.call("pay.once", FIVE, key="no"), gate)
    for done in (True, False):
        await failure("BUSY", runtime.resolve("no", done=done))
    gate.open()
    assert await second.result() == "v1 run 4"


async def test_a_value_too_large_to_resolve_with_is_not_called_a_tools_result(runtime):
    await leave_unknown(runtime, "pay.once", "a")
    error = await failure("TOO_LARGE", runtime.resolve("a", done=True, value="x" * RESULT_BYTES))
    assert error.message.startswith("The value of the call is")
    assert "Return" not in error.message
    await runtime.resolve("a", done=True, value="x")
