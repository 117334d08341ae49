"""Keeps every message within the size that the client can read. No I/O."""

import json
from collections.abc import Iterator

from mcp import types

from supervisor._common.documents import Document
from supervisor._common.limits import abridged, nests_too_deeply

# The TypeScript SDK's clients hang up when their buffer passes 10 MiB. Beside one message it may
# hold the start of the next, up to one read of 64 KiB.
DEFAULT_MESSAGE_BYTES = 10 * 1024 * 1024 - 64 * 1024
# Room for the fixed tools' own list.
SMALLEST_MESSAGE_BYTES = 8 * 1024
# Room for all but the bulk of an answer, or for an error in its place.
ENVELOPE_BYTES = 1024

HOW_TO_RAISE = "`supervisor mcp --max-message SIZE` raises the limit, if the client can read more."

_LONGEST_ESCAPE = len(r"\u0000")
_NO_TEXT = "The result is too large to send twice, so it is only in `structuredContent`."


def encode_within(message: types.JSONRPCMessage, limit: int) -> bytes | None:
    """The message's JSON, or that of the best substitute that fits. None if none does."""
    encoded = _encode(message)
    if len(encoded) <= limit:
        return encoded
    smaller = map(_encode, _substitutes(message, len(encoded), limit))
    return next((each for each in smaller if len(each) <= limit), None)


def _encode(message: types.JSONRPCMessage) -> bytes:
    return message.model_dump_json(by_alias=True, exclude_unset=True).encode()


def _substitutes(
    message: types.JSONRPCMessage, size: int, limit: int
) -> Iterator[types.JSONRPCMessage]:
    """The most faithful comes first. A notification has none, since nobody waits for it."""
    if not isinstance(message, types.JSONRPCResponse | types.JSONRPCError):
        return
    too_large = f"its answer is {size} bytes, and an MCP message may hold {limit}."
    characters = max(limit - ENVELOPE_BYTES, ENVELOPE_BYTES) // _LONGEST_ESCAPE
    if isinstance(message, types.JSONRPCError):
        text = abridged(message.error.message, characters)
        yield error_response(message.id, message.error.code, text)
    elif message.result.get("isError"):
        texts = [
            str(block.get("text")) for block in _blocks(message) if block.get("type") == "text"
        ]
        text = "\n".join(texts) or f"TOO_LARGE: The tool failed, and {too_large}"
        yield _as_failure(message, abridged(text, characters))
    elif "content" in message.result:
        if "structuredContent" in message.result:
            others = [block for block in _blocks(message) if block.get("type") != "text"]
            yield _with_text(message, _NO_TEXT, *others)
        advice = f"Ask for less, or for a file's path. {HOW_TO_RAISE}"
        yield _as_failure(message, f"TOO_LARGE: The tool ran, but {too_large} {advice}")
    text = f"TOO_LARGE: The request was handled, but {too_large}"
    yield error_response(message.id, types.INTERNAL_ERROR, text)
    yield error_response(None, types.INTERNAL_ERROR, text)  # the id itself is too long


def _blocks(response: types.JSONRPCResponse) -> list[Document]:
    """A wrapped server's content may have any shape."""
    content = response.result.get("content")
    return [each for each in content if isinstance(each, dict)] if isinstance(content, list) else []


def _as_failure(response: types.JSONRPCResponse, text: str) -> types.JSONRPCResponse:
    failure = _with_text(response, text)
    failure.result["isError"] = True
    failure.result.pop("structuredContent", None)
    return failure


def _with_text(
    response: types.JSONRPCResponse, text: str, *others: Document
) -> types.JSONRPCResponse:
    result = response.result | {"content": [{"type": "text", "text": text}, *others]}
    return response.model_copy(update={"result": result})


def error_response(request_id: types.RequestId | None, code: int, text: str) -> types.JSONRPCError:
    error = types.ErrorData(code=code, message=text)
    return types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error)


def json_size(value: object) -> int:
    """No less than it takes on the wire."""
    return len(_as_json(value))


def _as_json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")


def tools_within(tools: list[Document], room: int) -> tuple[list[Document], list[str]]:
    """The tools that fit in a list, and the names of the others.

    The largest tools of the largest packages are left out, so that one package's size does not
    cost a smaller one its place.
    """
    packages: dict[str, list[tuple[int, str]]] = {}
    for tool in tools:
        encoded = _as_json([[tool]])
        if not nests_too_deeply(encoded):
            package = tool["name"].partition("__")[0]
            packages.setdefault(package, []).append((len(encoded), tool["name"]))
    fitting = set()
    for sizes in sorted(packages.values(), key=lambda sizes: sum(size for size, _ in sizes)):
        for size, name in sorted(sizes):
            if size <= room:
                room -= size
                fitting.add(name)
    kept = [tool for tool in tools if tool["name"] in fitting]
    return kept, [tool["name"] for tool in tools if tool["name"] not in fitting]
