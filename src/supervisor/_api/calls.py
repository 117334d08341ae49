"""Calling tools, listing them, and deciding keyed calls."""

import json
from collections.abc import Mapping
from types import EllipsisType
from typing import Any

from supervisor._api.base import Request, Requester, method
from supervisor._api.records import EncodedArguments, Record, optional
from supervisor._api.relaying import MESSAGES_KEPT, Relay
from supervisor._common import checks, codes
from supervisor._common.arguments import encode_arguments
from supervisor._common.documents import Document
from supervisor._common.traceparent import own_traceparent
from supervisor._common.values import encode_value
from supervisor.errors import SupervisorError


class Progress(Record):
    """What a tool has told `ctx.progress`."""

    done: float | None = None
    total: float | None = None
    message: str | None = None
    relayed: Document | None = optional(default=None)  # a wrapped server's: see `relaying`


class CallReply(Record):
    value: Any
    digest: str  # of the version that gave the value
    replayed: bool | None = optional(default=None)  # for a keyed call: the tool did not run now
    is_object: bool | None = optional(default=None)  # if `describe` was asked for
    node: str | None = optional(default=None)  # with a fleet, where the tool ran
    revision: str | None = optional(default=None)  # of MCP, if `value` is a server's own answer


class CallRequest(Request[CallReply], op="call"):
    tool: str
    arguments: EncodedArguments
    texts: list[tuple[str, str]]  # name=value pairs, to be read by the tool's own types
    env: dict[str, str] | None = None  # in place of the one that the client introduced itself with
    timeout: float | EllipsisType | None = optional(default=...)  # left out, the tool's own
    key: str | None = optional(default=None)
    describe: bool = optional(default=False)  # say whether the tool promises a JSON object
    client: str | None = optional(default=None)  # the name that an MCP client gives itself
    traceparent: str | None = optional(default=None)  # the caller's span, in the W3C's form
    node: str | None = optional(default=None)  # with a fleet, where it must run
    relay: Relay | None = optional(default=None)

    waits_when_cancelled = True  # its commands must be gone before the caller goes on

    @property
    def reports_kept(self) -> int:
        return MESSAGES_KEPT if self.relay else super().reports_kept


class ToolDescription(Record):
    """One tool, as its signature and its docstring describe it.

    For a tool of a wrapped server, `mcp` is the server's own description of it.
    """

    name: str
    description: str
    input_schema: Document
    output_schema: Document | None
    timeout: float | None
    read_only: bool
    idempotent: bool
    reconciles: bool
    mcp: Document | None = optional(default=None)


class ToolList(Record):
    """The tools that serve. `stopped` names packages, and `unavailable` has an error for each.

    `wrapped` names the packages that serve and are wrapped MCP servers.
    """

    tools: list[ToolDescription]
    stopped: list[str]
    unavailable: dict[str, Document]
    wrapped: list[str] = optional(default=[])


class ToolsRequest(Request[ToolList], op="tools"):
    package: str | None = None


class OpenOperation(Record):
    """A keyed call that is not known to be done. Its `state` is "running" or "unknown"."""

    key: str
    tool: str
    digest: str
    arguments: Document
    state: str
    at: str
    reason: str | None


class OpenOperations(Record):
    """The keyed calls that are not known to be done, oldest first."""

    operations: list[OpenOperation]


class OperationsRequest(Request[OpenOperations], op="operations"):
    pass


class Resolved(Record):
    key: str
    tool: str
    done: bool


class ResolveRequest(Request[Resolved], op="resolve"):
    key: str
    done: bool
    value: Any = None
    reason: str | None = None

    def encoded_value(self) -> bytes | None:
        """The value that repeats are to give, or `None` if the call was not done."""
        if not self.done:
            if self.value is not None:
                raise checks.invalid(
                    "A call that was not done has no value. Drop one or the other."
                )
            return None
        try:
            return encode_value("the call", self.value, ran=False)
        except SupervisorError as error:
            if error.code == codes.TOO_LARGE:
                raise
            raise checks.invalid(f"That cannot be a call's value: {error.message}") from None


def encoded(arguments: object) -> EncodedArguments:
    return EncodedArguments(encode_arguments(arguments))


class CallMethods(Requester):
    @method
    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        timeout: float | EllipsisType | None = ...,
        key: str | None = None,
        node: str | None = None,
    ) -> Any:
        """Run the tool `package.tool`, and return its value.

        However the call ends, even by cancellation or Ctrl-C, its commands are gone by then.

        The `timeout` is in seconds and includes waiting. Left out, it is the tool's own, or else
        300 s. `None` means no limit.

        A repeat with the same `key` gives the stored value, or raises `OUTCOME_UNKNOWN`. It runs
        the tool again only if the tool declares that to be safe.

        If the runtime has a fleet, `node` names the node that is to run the call.
        """
        request = CallRequest(
            tool,
            encoded(arguments),
            [],
            timeout=timeout,
            key=key,
            traceparent=own_traceparent(),
            node=node,
        )
        return (await self._request(request)).value

    @method
    async def tools(self, package: str | None = None) -> ToolList:
        """List the tools of every package, or of one. This starts their workers."""
        return await self._request(ToolsRequest(package))

    @method
    async def operations(self) -> OpenOperations:
        """List the keyed calls that are still running, or whose outcome is unknown."""
        return await self._request(OperationsRequest())

    @method
    async def resolve(
        self, key: str, *, done: bool, value: Any = None, reason: str | None = None
    ) -> None:
        """Decide a keyed call whose outcome is unknown.

        If it was `done`, repeats give `value`. If not, the key is free and a repeat runs the tool.
        Raises `BUSY` while the call may still be at work, and `CONFLICT` if it is known to be done.
        """
        value_json = ResolveRequest(key, done, value).encoded_value()  # it may be a dataclass
        await self._request(ResolveRequest(key, done, json.loads(value_json or b"null"), reason))
