"""Our tools, values and errors in MCP's terms. No I/O."""

import json

from supervisor._common import codes, images
from supervisor._common.documents import Document
from supervisor._mcp import plain_schemas
from supervisor.errors import SupervisorError

_as_text = json.JSONEncoder(ensure_ascii=False).encode


def mcp_name(tool: str) -> str:
    """Many clients refuse a dot. A package's name holds no `__`, so this can be undone."""
    return tool.replace(".", "__", 1)


def own_name(name: str) -> str:
    """A wrapped server's name for a tool may hold either separator, so the first one counts."""
    return name if "." in name.partition("__")[0] else name.replace("__", ".", 1)


def describe_tool(tool: Document) -> Document:
    described: Document = {
        "name": mcp_name(tool["name"]),
        "description": tool["description"],
        "inputSchema": plain_schemas.input_schema(tool["input_schema"]),
        "annotations": {"readOnlyHint": tool["read_only"]},
    }
    if tool.get("idempotent"):
        described["annotations"]["idempotentHint"] = True
    if tool["output_schema"]:
        described["outputSchema"] = plain_schemas.output_schema(tool["output_schema"])
    return described


def success(value: object, *, is_object: bool) -> Document:
    """An error after all, if MCP cannot carry the value.

    Each image in the value becomes a block of the content, and leaves a note in its place.
    """
    if is_object and not isinstance(value, dict):
        why = "its result is not the object that its return annotation promises. Mend either."
        return failure(SupervisorError(codes.TOOL_FAILED, f"The tool ran, but {why}"))
    text = value if isinstance(value, str) else _as_text(value)
    content = [_text_block(text)]
    if images.TYPE_NAME in text:  # far quicker than a walk through every value
        value, content = _with_images_apart(value) or (value, content)
    structured = value if is_object else {"result": value}
    return _call_result(content, isError=False, structuredContent=structured)


def has_images(result: Document) -> bool:
    return any(block["type"] == "image" for block in result["content"])


def _with_images_apart(value: object) -> tuple[object, list[Document]] | None:
    """The value with notes for its images, and the content that has them. None if it has none."""
    blocks: list[Document] = []

    def move_to_block(image: images.Image) -> Document:
        form = images.to_json(image)
        blocks.append({"type": "image", "data": form["data"], "mimeType": image.mime_type})
        return form | {"data": f"(image {len(blocks)} of this result)"}

    rest = images.replace_images(value, move_to_block)
    if not blocks:
        return None
    # Strings and images that are listed side by side are a message, and keep their order.
    items = value if isinstance(value, list) else [value]
    if all(isinstance(each, str) or images.from_json(each) for each in items):
        in_order = iter(blocks)
        return rest, [
            _text_block(each) if isinstance(each, str) else next(in_order) for each in items
        ]
    return rest, [_text_block(_as_text(rest)), *blocks]


def failure(error: SupervisorError) -> Document:
    # No structured content: some clients would hold it to the tool's output schema.
    text = str(error).encode(errors="backslashreplace").decode()
    return _call_result([_text_block(text)], isError=True)


def _text_block(text: str) -> Document:
    return {"type": "text", "text": text}


def _call_result(content: list[Document], **members: object) -> Document:
    """As on the wire. The SDK validates it, and would first take a model of it apart again."""
    return {"resultType": "complete", "content": content, **members}
