"""Makes an OpenTelemetry span for each call and each command, if the operator has asked for that.

Nothing of OpenTelemetry is imported otherwise. A caller's `traceparent` is then passed on as it is.
"""

import contextlib
import logging
import os
import re
import sys
from typing import Any

import trio

from supervisor._common import extras
from supervisor._common.traceparent import traceparent_of
from supervisor._service.storage import Log
from supervisor._store import Entry
from supervisor._version import VERSION

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
# A collector that is down must not hold up a shutdown for long.
_LONGEST_CLOSE_SECONDS = 2


def is_traceparent(text: str) -> bool:
    return _TRACEPARENT.fullmatch(text) is not None


class Span:
    def __init__(self, tracer: Any, span: Any) -> None:
        self._tracer, self._span = tracer, span
        self.traceparent = traceparent_of(span.get_span_context()).encode()

    def child(self, name: str) -> "Span":
        from opentelemetry.trace import set_span_in_context

        return Span(self._tracer, self._tracer.start_span(name, set_span_in_context(self._span)))

    def end_command(self, stages: list[dict[str, Any]]) -> None:
        last = stages[-1]
        attributes = {"process.executable.name": last["program"], "supervisor.ended": last["ended"]}
        failure = None if last["ended"] == "exited" else last["ended"]
        if last["code"] is not None:
            attributes["process.exit.code"] = last["code"]
            failure = failure or (str(last["code"]) if last["code"] else None)
        self._end(attributes, failure)

    def end_call(self, entry: Entry) -> None:
        attributes = {f"supervisor.{name}": entry[name] for name in ("tool", "digest", "caller")}
        attributes |= {"supervisor.call_id": entry["id"], "supervisor.node": entry.get("node")}
        self._span.update_name(entry["tool"])  # the name that was asked for may not be encodable
        self._end({name: each for name, each in attributes.items() if each}, entry["error"])

    def _end(self, attributes: dict[str, Any], failure: str | None) -> None:
        from opentelemetry.trace import StatusCode

        self._span.set_attributes(attributes)
        if failure is not None:
            self._span.set_attribute("error.type", failure)
            self._span.set_status(StatusCode.ERROR)
        self._span.end()


class _Complaints(logging.Handler):
    """Without a handler, those of the exporter would be bare lines among the log's JSON."""

    def __init__(self, log: Log) -> None:
        super().__init__(logging.WARNING)
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        self._log("tracing_failed", reason=record.getMessage())


class Tracer:
    def __init__(self, log: Log) -> None:
        self._complaints = _Complaints(log)
        self._tracer: Any = None
        self._own_provider: Any = None
        try:
            if provider := _hosts_provider() or self._open_own_provider(log):
                self._tracer = provider.get_tracer("supervisor", VERSION)
        except Exception as error:  # a wrong OTEL_ variable must not keep the runtime from serving
            log("tracing_failed", reason=str(error))

    def _open_own_provider(self, log: Log) -> Any:
        is_off = os.environ.get("OTEL_TRACES_EXPORTER") == "none"
        is_off |= os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
        if is_off or not any(map(os.environ.get, _ENDPOINTS)):
            return None
        if advice := extras.missing("otel"):
            log("tracing_failed", reason=advice)
            return None
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        logging.getLogger("opentelemetry").addHandler(self._complaints)
        resource = Resource.create({"service.name": "supervisor"})
        resource = resource.merge(OTELResourceDetector().detect())  # the operator's name wins
        self._own_provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._own_provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        return self._own_provider

    def begin_call(self, tool: str, traceparent: str | None) -> Span | None:
        if self._tracer is None:
            return None
        from opentelemetry.trace import SpanKind
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        parent = TraceContextTextMapPropagator().extract({"traceparent": traceparent or ""})
        return Span(self._tracer, self._tracer.start_span(tool, parent, SpanKind.SERVER))

    async def aclose(self) -> None:
        if self._own_provider:
            with trio.move_on_after(_LONGEST_CLOSE_SECONDS), contextlib.suppress(RuntimeError):
                await trio.to_thread.run_sync(self._shut_down, abandon_on_cancel=True)

    def _shut_down(self) -> None:
        self._own_provider.shutdown()
        logging.getLogger("opentelemetry").removeHandler(self._complaints)


def _hosts_provider() -> Any:
    """The provider that a program with a `Runtime` of its own has set up, if any."""
    sdk, api = sys.modules.get("opentelemetry.sdk.trace"), sys.modules.get("opentelemetry.trace")
    provider = api.get_tracer_provider() if sdk and api else None
    return provider if sdk and isinstance(provider, sdk.TracerProvider) else None
