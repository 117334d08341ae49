"""Our tools, values and errors in MCP's terms. No I/O."""

import json
import math

from mcp import types

from supervisor._documents import Document
from supervisor.errors import SupervisorError
from supervisor.sdk._schemas import Schema, describes_object, with_root_inlined

_as_text = json.JSONEncoder(ensure_ascii=False).encode


def mcp_name(tool: str) -> str:
    """Many clients refuse a dot. Our names hold no `__`, so this can be undone."""
    return tool.replace(".", "__", 1)


def own_name(name: str) -> str:
    return name if "." in name else name.replace("__", ".", 1)


def describe_tool(tool: Document) -> types.Tool:
    return types.Tool(
        name=mcp_name(tool["name"]),
        description=tool["description"],
        input_schema=tool["input_schema"],
        output_schema=_object_schema(tool["output_schema"]) if tool["output_schema"] else None,
        annotations=types.ToolAnnotations(read_only_hint=tool["read_only"]),
    )


def _object_schema(schema: Schema) -> Schema:
    """Before 2026, a structured result had to be an object; anything else goes under `result`."""
    if describes_object(schema):
        return with_root_inlined(schema)
    inner = {key: value for key, value in schema.items() if key != "$defs"}
    shared = {key: value for key, value in schema.items() if key == "$defs"}
    return {"type": "object", "properties": {"result": inner}, "required": ["result"], **shared}


def success(value: object, *, is_object: bool) -> Document:
    """An error after all, if MCP cannot carry the value."""
    if is_object and not isinstance(value, dict):
        why = "its result is not the object that its return annotation promises. Mend either."
        return failure(SupervisorError("TOOL_FAILED", f"The tool ran, but {why}"))
    text = value if isinstance(value, str) else _as_text(value)
    return _call_result(
        text, isError=False, structuredContent=value if is_object else {"result": value}
    )


def failure(error: SupervisorError) -> Document:
    # No structured content: some clients would hold it to the tool's output schema.
    text = str(error).encode(errors="backslashreplace").decode()
    return _call_result(text, isError=True)


def _call_result(text: str, **members: object) -> Document:
    """As on the wire. The SDK validates it, and would first take a model of it apart again."""
    return {"resultType": "complete", "content": [{"type": "text", "text": text}], **members}


class RisingProgress:
    """MCP wants a number that rises with every report, where ours may repeat or be missing."""

    def __init__(self) -> None:
        self._last: float | None = None

    def next(self, done: float | None) -> float:
        if self._last is None:
            self._last = done or 0.0
        else:
            self._last = max(done or 0.0, math.nextafter(self._last, math.inf))
        return self._last
