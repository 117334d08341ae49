"""How requests and replies cross the runtime's socket.

Each message is a JSON object behind its length. The runtime speaks first:

    runtime  {"protocol", "release", "pid", "workspace", "serving", "records_calls", "relays"},
             or {"error"} if it cannot start
    client   {"id", "op", "params"}
    runtime  {"id", "progress"} any number of times, then {"id", "result"} or {"id", "error"}

Requests may overlap. The id comes first, so that it can be found even in an answer that is nested
too deeply to parse.

A client leaves by closing its sending side. The runtime cancels its calls, and hangs up once their
commands are gone. If that ends the runtime, it hangs up only as it exits, and first sends
{"id": null, "stopped_jobs"} if the exit stopped any.
"""

import json
import re
from typing import Any

from supervisor._api.base import Done, Request
from supervisor._common import codes
from supervisor._common.documents import Document, error_document
from supervisor._common.limits import ERROR_CHARACTERS, RESULT_BYTES, abridged
from supervisor.errors import ExecError, SupervisorError

# Changes only when old and new can no longer talk. The greeting's first three fields never do.
PROTOCOL = 1


class IntroduceRequest(Request[Done], op="introduce"):
    """Names the client's way in, for the history, and gives the environment of its calls."""

    door: str  # the caller's `via`, under the name that earlier releases send
    env: dict[str, str]


class CancelRequest(Request[Done], op="cancel"):
    """Answered once the request with this id has ended. That one may get no answer."""

    request: int


def encode_request(request_id: int, request: Request[Any]) -> bytes:
    return json.dumps({"id": request_id, "op": request.op, "params": request.to_json()}).encode()


def decode_answer(payload: bytes) -> Document:
    """An answer that is too deep to read costs its own request, not the connection."""
    try:
        return dict(json.loads(payload.decode()))
    except RecursionError:
        found = re.match(rb'\{"id": (\d+)', payload)
        assert found, "the runtime writes the id first"
        why = "The request was carried out, but its answer is nested too deeply. Flatten it."
        return {"id": int(found[1]), "error": {"code": codes.TOO_LARGE, "message": why}}


def error_members(error: SupervisorError) -> Document:
    """What an answer says of an error: enough for `error_from` to make the same one again."""
    from supervisor._common.outcomes import NothingDone  # on use, so that commands start sooner

    document = error_document(error)
    document["message"] = abridged(error.message, 2 * ERROR_CHARACTERS)  # it may quote the request
    result = document["result"] if isinstance(error, ExecError) else None
    if (
        result
        and sum(len(each) for each in result.values() if isinstance(each, str)) > RESULT_BYTES
    ):
        del document["result"]  # once escaped, a failed command's output could outgrow a message
        document["result_left_out"] = True
    elif isinstance(error, ExecError | NothingDone):
        kind = "exec" if isinstance(error, ExecError) else "nothing_done"
        return {"error": document, "error_type": kind}
    return {"error": document}


def error_from(answer: Document) -> SupervisorError:
    from supervisor._common.outcomes import NothingDone

    details = dict(answer["error"])
    code, message = details.pop("code"), details.pop("message")
    match answer.get("error_type"):
        case "exec":
            error: SupervisorError = ExecError(code, message, _result_from(details.pop("result")))
        case "nothing_done":
            error = NothingDone(message)
        case _:
            error = SupervisorError(code, message)
    error.details = details
    return error


def _result_from(document: Document | None) -> Any:
    from supervisor._result import result_from_fields

    return None if document is None else result_from_fields(_decoded(document))


def _decoded(document: Document) -> Document:
    import base64

    fields: Document = document | {"stages": [*map(_decoded, document.get("stages", ()))]}
    if fields.pop("encoding", None) == "base64":
        for stream in ("stdout", "stderr", "stdout_tail", "stderr_tail"):
            fields[stream] = base64.b64decode(fields[stream])
    return fields
