"""The W3C's `traceparent`, which names a span of a trace."""

import os
import sys
from typing import Any


def own_traceparent() -> str | None:
    """That of this program's current OpenTelemetry span, or else the one that it was started in."""
    # The module lacks the function while another thread is importing it.
    if current_span := getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None):
        context = current_span().get_span_context()
        if context.is_valid:
            return traceparent_of(context)
    # The dict behind `os.environ` is much quicker at finding nothing.
    found = getattr(os.environ, "_data", {}).get(b"TRACEPARENT")
    return found.decode("latin-1") if found else None


def traceparent_of(context: Any) -> str:
    return f"00-{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}"
