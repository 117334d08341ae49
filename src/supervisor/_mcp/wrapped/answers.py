"""A wrapped server's answers, as the SDK's handlers give them. No I/O."""

from collections.abc import Mapping

from mcp import MCPError, types
from mcp_types.methods import CACHEABLE_METHODS, validate_server_result
from pydantic import ValidationError

from supervisor._api import calls
from supervisor._common.documents import Document
from supervisor._mcp.sessions import Requester, is_modern
from supervisor._version import VERSION
from supervisor.errors import SupervisorError

OWN_INFO = {"name": "supervisor", "version": VERSION}
# Each request for a list other than the tools, and the member of its result that holds the list.
LISTS = {
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}


class Untouched(Exception):
    """Carries a result past the SDK, which drops the members that it does not know.

    A handler raises it, and the endpoint's middleware returns it.
    """

    def __init__(self, result: Document) -> None:
        self.result = result


def result_of(reply: calls.CallReply) -> Document:
    """Raises the server's error, if that is what it gave."""
    match reply.value:
        case {"result": dict(result)}:
            return result
        case {"error": {"code": int(code), "message": str(message)} as error}:
            raise MCPError(code, message, error.get("data"))
    raise MCPError(types.INTERNAL_ERROR, f"The server's answer is invalid: {reply.value!r:.200}")


def for_client(reply: calls.CallReply, requester: Requester) -> Document:
    """Raises `Untouched` if both are of one era. Otherwise the SDK has yet to shape it."""
    result = result_of(reply)
    if is_modern(reply.revision) == is_modern(requester.revision):
        raise Untouched(result)
    if is_modern(requester.revision):
        return with_defaults(requester.method, result)
    return for_earlier_client(result)


def with_defaults(method: str, result: Document) -> Document:
    """Adds the members that 2026-07-28 requires. The SDK drops them for earlier revisions."""
    caching = {"ttlMs": 0, "cacheScope": "private"} if method in CACHEABLE_METHODS else {}
    return {"resultType": "complete", **caching, **result}


def for_earlier_client(result: Document) -> Document:
    """Before 2026-07-28, structured content was always an object."""
    result = without(result, "resultType")
    if not isinstance(result.get("structuredContent", {}), dict):
        del result["structuredContent"]
    if isinstance(tools := result.get("tools"), list):
        result["tools"] = list(map(tool_for_earlier_client, tools))
    if isinstance(meta := result.pop("_meta", None), dict) and (
        rest := without(meta, types.SERVER_INFO_META_KEY)
    ):
        result["_meta"] = rest
    return result


def tool_for_earlier_client(tool: Document) -> Document:
    match tool:
        case {"outputSchema": dict(schema)} if schema.get("type") != "object":
            return without(tool, "outputSchema")
    return tool


def is_valid_entry(method: str, member: str, revision: str, entry: object) -> bool:
    """In a list that several servers share, one bad entry would make a client refuse them all."""
    try:
        validate_server_result(method, revision, with_defaults(method, {member: [entry]}))
    except ValidationError:
        return False
    return True


def shared_list(requester: Requester, result: Document) -> Untouched:
    """For a list of our own making, whose entries are untouched."""
    if is_modern(requester.revision):
        result = stamped(with_defaults(requester.method, result), OWN_INFO)
    return Untouched(result)


def stamped(result: Document, server_info: Document) -> Document:
    """Under 2026-07-28 every result names its server."""
    meta = found if isinstance(found := result.get("_meta"), dict) else {}
    return result | {"_meta": {types.SERVER_INFO_META_KEY: server_info} | meta}


def without(document: Mapping[str, object], *keys: str) -> Document:
    return {key: value for key, value in document.items() if key not in keys}


def protocol_error(error: SupervisorError) -> MCPError:
    """For a request other than `tools/call`, whose result cannot say that it failed."""
    text = str(error).encode(errors="backslashreplace").decode()
    return MCPError(types.INTERNAL_ERROR, text, {"code": error.code})
