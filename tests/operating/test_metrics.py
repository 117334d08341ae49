"""`supervisor metrics`, as Prometheus's own parser reads it."""

import os
import signal

from supervisor._common import limits
from supervisor._version import VERSION
from supervisor.client import connect
from support import cli, in_process, processes
from support.mcp_clients import given_package
from support.packages import tuned_runtime
from support.recording import given_segment, line, samples, total
from support.running import UNTIL_ASLEEP, failure
from support.versions import begin_in

CALLS = ("calls_total", "package", "tool", "outcome")

KIT = """
@tool
async def fail(ctx: Context, code: str) -> None:
    raise SupervisorError(code, "on purpose")

@tool
async def crowd(ctx: Context, script: str, count: int) -> None:
    async with trio.open_nursery() as nursery:
        for _ in range(count):
            nursery.start_soon(ctx.exec, ["sh", "-c", script])
"""


def opened():
    return tuned_runtime(".", starters={}, start=50, ping=50, yield_after_cancel=50)


def printed():
    return in_process.run("metrics").stdout


async def test_metrics_count_calls_commands_leftovers_and_restarts_and_keep_them_with_no_runtime():
    cli.given_probe()
    async with opened() as runtime:
        await runtime.call("probe.sh", {"script": f"sleep 50 >&- 2>&- & {UNTIL_ASLEEP}"})
        await failure("EXEC_FAILED", runtime.call("probe.sh", {"script": "exit 3"}))
        os.kill(await runtime.call("probe.pid"), signal.SIGKILL)

        async def has_restarted():
            return total((await runtime.metrics()).text, "worker_restarts_total")

        await processes.until(has_restarted)
        live, digest = (
            (await runtime.metrics()).text,
            (await runtime.status()).packages["probe"].digest,
        )
    for text, is_up in ((live, 1), (printed(), 0)):
        assert samples(text, *CALLS) == {
            ("probe", "probe.sh", "ok"): 1,
            ("probe", "probe.sh", "EXEC_FAILED"): 1,
            ("probe", "probe.pid", "ok"): 1,
        }
        assert samples(text, "call_duration_seconds_count", "tool")["probe.sh",] == 2
        assert samples(text, "commands_total", "package", "ended") == {("probe", "exited"): 2}
        assert samples(text, "leftovers_total", "package")["probe",] == 1
        assert samples(text, "worker_restarts_total", "package")["probe",] == 1
        assert samples(text, "version_info", "package", "digest", "role")["probe", digest, "active"]
        assert samples(text, "build_info", "release") == {(VERSION,): 1}
        assert total(text, "runtime_up") == is_up


def test_a_bucket_of_durations_counts_the_calls_up_to_its_bound():
    cli.given_probe()
    given_segment(*(line(duration=seconds) for seconds in (0.001, 0.5, 0.75, 1000.0)))
    buckets = samples(text := printed(), "call_duration_seconds_bucket", "le")
    shown = [buckets[bound,] for bound in ("0.001", "0.1", "0.5", "2.5", "300.0", "+Inf")]
    assert shown == [1, 1, 2, 3, 3, 4]
    assert total(text, "call_duration_seconds_sum") == 0.001 + 0.5 + 0.75 + 1000


def test_no_count_that_was_read_falls_when_the_runtime_is_killed():
    with cli.serving() as serve, connect() as client:
        for _ in range(3):
            in_process.refusal("NOT_FOUND", "call", "no.tool")
        assert samples(client.metrics().text, *CALLS) == {("", "", "NOT_FOUND"): 3}
        serve.kill()
        serve.wait()
    assert total(printed(), "calls_total") == 3
    with cli.serving():
        in_process.refusal("NOT_FOUND", "call", "no.tool")
        assert total(printed(), "calls_total") == 4


async def test_neither_callers_nor_tools_can_add_labels_without_bound():
    given_package(".", "kit", KIT)
    async with opened() as runtime:
        for code in ("ok", "", 'a"\n\\\r', *(f"CODE_{n}" for n in range(60)), "CODE_0"):
            await failure(code, runtime.call("kit.fail", {"code": code}))
        for n in range(3):
            for tool in (f"kit.guess{n}", f"guess{n}.fail"):
                await failure("NOT_FOUND", runtime.call(tool))
        text = (await runtime.metrics()).text
    assert samples(text, *CALLS) == {
        **{("kit", "kit.fail", f"CODE_{n}"): 1 for n in range(49)},
        ("kit", "kit.fail", "CODE_0"): 2,
        ("kit", "kit.fail", "other"): 14,
        ("kit", "", "NOT_FOUND"): 3,
        ("", "", "NOT_FOUND"): 3,
    }
    assert "guess" not in text


async def test_the_gauges_follow_a_live_runtime(nursery, gate):
    given_package(".", "kit", KIT)
    names = ("calls_in_progress", "commands_running", "commands_waiting", "changes_in_progress")
    async with opened() as runtime:

        async def load():
            text = (await runtime.metrics()).text
            return [total(text, name) for name in names]

        async def until_load(*expected):
            async def is_reached():
                return await load() == list(expected)

            await processes.until(is_reached)

        count = limits.RUNNING_COMMANDS + 2
        arguments = {"script": gate.wait, "count": count}
        call = await begin_in(nursery, runtime.call("kit.crowd", arguments))
        await until_load(1, limits.RUNNING_COMMANDS, 2, 0)
        gate.open(count)
        await call.result()
        await until_load(0, 0, 0, 0)
        for change, is_available in ((runtime.stop, 0), (runtime.start, 1)):
            await change("kit")
            available = samples((await runtime.metrics()).text, "package_available", "package")
            assert available["kit",] == is_available
