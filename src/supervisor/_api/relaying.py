"""How the MCP front end reaches a wrapped server. No Python program needs any of this.

A request for the server is a `CallRequest` with a `Relay`, so it is admitted, routed, timed and
recorded as any call is. For `tools/call` it has the tool's name and arguments. For another method
its name is `relayed_name(package, method)`. A package that wraps no server ignores the `Relay` of a
call of its tool, and has no such other names.

The reply's `value` is then the server's answer, `{"result": …}` or `{"error": …}`, and its
`revision` is the one that the server spoke. Before that, each `Progress.relayed` is a notification
for this call, or a request for its client, which an `AnswerRequest` answers. A request is withdrawn
by a `notifications/cancelled`, or by the end of the call.

The worker bridges the revisions as far as it can:

- `initialize` and `server/discover` give the server's `capabilities`, `serverInfo` and
  `instructions`, in the form of `initialize`. To a client of the server's own revision,
  `server/discover` gives the server's own answer.
- `resources/subscribe` and `resources/unsubscribe` work with a server of any revision.
- Only a client of 2026-07-28 ever gets a result that asks for input. For others that is a request.
"""

from typing import Self

from supervisor._api.base import Done, Request
from supervisor._api.records import Record
from supervisor._common.checks import invalid
from supervisor._common.documents import Document

# Not MCP's. Another generation now serves the package, or none does, so its lists may have changed
# and its subscriptions are gone.
REPLACED = "supervisor/replaced"
MESSAGES_KEPT = 10_000  # for a client that is slow to take them


def relayed_name(package: str, method: str) -> str:
    return f"{package}.({method})"


class Relay(Record):
    id: str  # no other call that is under way has it
    client: str  # the same for all calls of one MCP client, and for no other's
    method: str
    params: Document  # as the client sent them, but for a tool's `name` and `arguments`
    revision: str  # the client's
    capabilities: Document  # the client's
    log_level: str | None = None  # the least severe that the client wants, if it has said
    # If it answers a result that asked for input, the digest of the version that gave that.
    follows: str | None = None

    def __post_init__(self) -> None:
        self.check_types()

    @classmethod
    def from_json(cls, document: Document) -> Self:
        try:
            return super().from_json(document)
        except TypeError as error:
            raise invalid(f"A relay lacks a member: {error}.") from None


class AnswerRequest(Request[Done], op="answer"):
    """Does nothing if the call has ended."""

    relay: str  # its `id`
    message: Document  # the request's `id`, and a `result` or an `error`


class ListenRequest(Request[Done], op="listen"):
    """Lasts until shutdown. Its first report is empty, and says that it stands.

    Each later `Progress.relayed` has a `package`, and the `method` and `params` of a notification
    that belongs to no call: a changed list, an updated resource, a log message, or `REPLACED`.
    """

    @property
    def reports_kept(self) -> int:
        return MESSAGES_KEPT
