"""Our tools, values and errors in MCP's terms. No I/O."""

import json

from supervisor._common import codes
from supervisor._common.documents import Document
from supervisor._mcp import plain_schemas
from supervisor.errors import SupervisorError

_as_text = json.JSONEncoder(ensure_ascii=False).encode


def mcp_name(tool: str) -> str:
    """Many clients refuse a dot. Our names hold no `__`, so this can be undone."""
    return tool.replace(".", "__", 1)


def own_name(name: str) -> str:
    return name if "." in name else name.replace("__", ".", 1)


def describe_tool(tool: Document) -> Document:
    described = {
        "name": mcp_name(tool["name"]),
        "description": tool["description"],
        "inputSchema": plain_schemas.input_schema(tool["input_schema"]),
        "annotations": {"readOnlyHint": tool["read_only"]},
    }
    if tool["output_schema"]:
        described["outputSchema"] = plain_schemas.output_schema(tool["output_schema"])
    return described


def success(value: object, *, is_object: bool) -> Document:
    """An error after all, if MCP cannot carry the value."""
    if is_object and not isinstance(value, dict):
        why = "its result is not the object that its return annotation promises. Mend either."
        return failure(SupervisorError(codes.TOOL_FAILED, f"The tool ran, but {why}"))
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
