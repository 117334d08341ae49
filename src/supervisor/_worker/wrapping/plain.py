"""A wrapped server's tools, for callers that do not speak MCP. No I/O."""

import contextlib
import json

from supervisor._common import codes, images
from supervisor._common.documents import Document
from supervisor._common.outcomes import ArgumentsRefused
from supervisor._worker import protocol
from supervisor.errors import SupervisorError

_INVALID_PARAMS = -32602


def describe(package: str, tool: object, timeout: float | None) -> protocol.ToolInfo:
    if not (isinstance(tool, dict) and isinstance(tool.get("name"), str)):
        raise ValueError(f"the server lists a tool with no name: {tool!r:.200}")
    tool = dict(json.loads(json.dumps(tool), parse_int=_integer))
    hints = _object(tool.get("annotations"))
    return protocol.ToolInfo(
        f"{package}.{tool['name']}",
        str(tool.get("description") or ""),
        _object(tool.get("inputSchema")) or {"type": "object"},
        _object(tool.get("outputSchema")) or None,
        timeout,
        read_only=hints.get("readOnlyHint") is True,
        idempotent=hints.get("idempotentHint") is True,
        reconciles=False,
        mcp=tool,
    )


def _integer(digits: str) -> float:
    """The runtime's protocol has 64 bits for one, and JavaScript rounds a bound up past that."""
    return number if -(2**63) <= (number := int(digits)) < 2**64 else float(digits)


def _object(value: object) -> Document:
    return value if isinstance(value, dict) else {}


def arguments_of(call: protocol.RunTool, tool: protocol.ToolInfo) -> Document:
    """A text stays one if its parameter may be a string, and is otherwise read as JSON."""
    arguments: Document = json.loads(call.arguments)
    for name, text in call.texts:
        if name in arguments:
            raise ArgumentsRefused(codes.INVALID_ARGUMENT, f"{tool.name} got {name} twice.")
        arguments[name] = text
        if not _may_be_text(_object(tool.input_schema.get("properties")).get(name)):
            with contextlib.suppress(ValueError, RecursionError):  # the server will complain
                arguments[name] = json.loads(text, parse_constant=str)
    return arguments


def _may_be_text(schema: object) -> bool:
    schema = _object(schema)
    choices = schema.get("anyOf") or schema.get("oneOf")
    if isinstance(choices, list):
        return any(map(_may_be_text, choices))
    kind = schema.get("type", "object" if "$ref" in schema else "string")
    return "string" in (kind if isinstance(kind, list) else [kind])


def value_of(tool: str, answer: Document) -> object:
    """Its structured content, or else its text, or else a list of its blocks."""
    if (error := answer.get("error")) is not None:
        code = codes.INVALID_ARGUMENT if error.get("code") == _INVALID_PARAMS else codes.TOOL_FAILED
        raise SupervisorError(code, f"{tool} failed: {error.get('message')}", mcp_error=error)
    result = answer["result"]
    content = result.get("content")
    blocks = list(map(_plain_block, content if isinstance(content, list) else []))
    if result.get("isError"):
        said = "\n".join(each for each in blocks if isinstance(each, str))
        raise SupervisorError(codes.TOOL_FAILED, f"{tool} failed: {said or 'it gave no reason'}")
    if result.get("structuredContent") is not None:
        return result["structuredContent"]
    return blocks[0] if len(blocks) == 1 else blocks or None


def _plain_block(block: object) -> object:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "image", "data": str(data), "mimeType": str(kind)}:
            return {"$type": images.TYPE_NAME, "mime_type": kind, "data": data}
    return block
