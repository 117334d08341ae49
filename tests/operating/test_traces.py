"""Spans for calls and commands, as a collector receives them."""

import json
import socket
import subprocess
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider

from supervisor.client import connect
from supervisor.errors import SupervisorError
from support import cli, in_process, processes
from support.collector import collecting, exporting_to
from support.mcp_in_process import bare_client

TRACE, PARENT = "1" * 32, "2" * 16
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"
ECHO = 'printf %s "$TRACEPARENT"'

HOST = """
import json, sys, trio
from supervisor.runtime import open_runtime
{before}
async def main():
    async with open_runtime(".") as runtime:
        await runtime.call("probe.sh", {{"script": "true"}})
        await runtime.calls(), await runtime.status()
{after}
"""


@pytest.fixture(autouse=True)
def probe(workspace, no_process_outlives_the_test, monkeypatch):
    monkeypatch.delenv("TRACEPARENT", raising=False)
    cli.given_probe()


def received(collector, count):
    processes.block_until(lambda: len(collector.spans) >= count)
    spans, collector.spans = collector.spans, []
    return spans


def printed_by_host(before, after):
    source = HOST.format(before=before, after=after)
    return json.loads(subprocess.check_output([sys.executable, "-c", source]))


async def test_a_call_and_its_command_join_the_callers_trace_by_every_way_in(workspace):
    def assert_joined(seen_by_command, trace=TRACE, parent=PARENT):
        command, call = received(collector, 2)
        assert (call.name, call.trace, call.parent) == ("probe.sh", trace, parent)
        assert (command.name, command.trace, command.parent) == ("sh", trace, call.id)
        assert seen_by_command.split("-")[1:3] == [trace, command.id]

    with collecting() as collector, cli.serving(env=collector.env):
        env = {"TRACEPARENT": TRACEPARENT}
        assert_joined(cli.document("call", "probe.sh", f"script={ECHO}", env=env)["value"])

        tracer = TracerProvider(shutdown_on_exit=False).get_tracer("test")
        with connect() as client, tracer.start_as_current_span("caller") as span:
            own = span.get_span_context()
            seen = client.call("probe.sh", {"script": ECHO})
        assert_joined(seen, f"{own.trace_id:032x}", f"{own.span_id:016x}")

        params = {"name": "probe__sh", "arguments": {"script": ECHO}}
        async with bare_client(workspace) as client:
            asked = await client.ask("tools/call", params | {"_meta": {"traceparent": TRACEPARENT}})
            assert_joined((await client.answer_to(asked))["content"][0]["text"])


def test_spans_tell_the_outcome_and_hold_no_argument(monkeypatch):
    monkeypatch.setenv("TRACEPARENT", "not a traceparent")
    with collecting() as collector, cli.serving(env=collector.env), connect() as client:
        client.call("probe.sh", {"script": "true"})
        for tool in ("probe.sh", "probe.\ud800" + "x" * 9999):
            with pytest.raises(SupervisorError):
                client.call(tool, {"script": "exit 3"})
        good_command, good, bad_command, bad, unknown = spans = received(collector, 5)
        entry = client.calls().calls[1]
    assert [span.failed for span in spans] == [False, False, True, True, True]
    assert (good.parent, good.service, good_command.parent) == ("", "supervisor", good.id)
    assert good.trace != bad.trace
    assert bad.attributes == {
        "supervisor.call_id": entry.id,
        "supervisor.tool": "probe.sh",
        "supervisor.digest": entry.digest,
        "supervisor.caller": entry.caller,
        "error.type": "EXEC_FAILED",
    }
    assert bad_command.attributes == {
        "process.executable.name": "sh",
        "process.exit.code": 3,
        "supervisor.ended": "exited",
        "error.type": "3",
    }
    assert unknown.name == "probe.\\ud800" + "x" * 193 + "…"


def test_without_the_extra_the_callers_traceparent_is_passed_on_as_it_is(monkeypatch):
    without = "import sys; sys.modules['opentelemetry.sdk'] = None"
    with (
        collecting() as collector,
        cli.started("serve", before=without, env=collector.env) as serve,
    ):
        assert "[otel]" in cli.logged(serve, "tracing_failed")["reason"]
        cli.logged(serve, "ready")
        for given, seen in ((TRACEPARENT, TRACEPARENT), ("not a traceparent", "")):
            monkeypatch.setenv("TRACEPARENT", given)
            assert in_process.document("call", "probe.sh", f"script={ECHO}")["value"] == seen
        serve.terminate()
        cli.finish(serve)
    assert collector.spans == []


def test_neither_opentelemetry_nor_prometheus_is_imported_unasked():
    modules = printed_by_host("", "trio.run(main); print(json.dumps(list(sys.modules)))")
    assert "supervisor._service.observing.tracing" in modules
    assert [name for name in modules if name.startswith(("opentelemetry", "prometheus"))] == []


def test_a_runtime_inside_a_traced_program_uses_that_programs_provider():
    before = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(exporter := InMemorySpanExporter()))
"""
    after = """
with provider.get_tracer("host").start_as_current_span("host"):
    trio.run(main)
names = {span.context.span_id: span.name for span in exporter.get_finished_spans()}
spans = exporter.get_finished_spans()
print(json.dumps([(span.name, span.parent and names[span.parent.span_id]) for span in spans]))
"""
    tree = printed_by_host(before, after)
    assert tree == [["sh", "probe.sh"], ["probe.sh", "host"], ["host", None]]


def test_a_collector_that_never_answers_holds_up_neither_calls_nor_shutdown():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = exporting_to(silent.getsockname()[1]) | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600"}
        silent.settimeout(processes.PATIENCE)
        with cli.serving(env=env) as serve:
            cli.call("probe.pid")
            with silent.accept()[0]:
                assert cli.call("probe.sh", script="echo well") == "well\n"
                serve.terminate()
                assert serve.wait(20) == 0  # the SDK by itself would wait for 30 s


def test_a_collectors_refusal_is_an_event_in_the_log():
    with collecting(status=400) as collector, cli.serving(env=collector.env) as serve:
        in_process.refusal("NOT_FOUND", "call", "no.tool")
        assert "400" in cli.logged(serve, "tracing_failed")["reason"]
