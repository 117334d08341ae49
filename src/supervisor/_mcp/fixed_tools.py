"""The tools that are the same whatever is promoted. Signatures describe them, as in a package."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import trio

from supervisor._api import EncodedArguments, calls, packages, state
from supervisor._client import OnProgress
from supervisor._common import codes
from supervisor._common.documents import Document
from supervisor._common.location import Location
from supervisor._mcp import sizes
from supervisor._mcp.backend import Backend
from supervisor._mcp.translate import mcp_name, own_name
from supervisor._queries import answer as answer_query
from supervisor._worker import Signature
from supervisor.errors import SupervisorError

_EVENTS_SHOWN = 20


@dataclass(frozen=True)
class ToolRequest:
    """What a fixed tool is given in place of a package's `ctx`."""

    backend: Backend
    location: Location
    on_progress: OnProgress
    max_message: int
    client: str | None
    traceparent: str | None

    async def call(self, name: str, arguments: EncodedArguments, **options: Any) -> calls.CallReply:
        request = calls.CallRequest(
            own_name(name),
            arguments,
            [],
            client=self.client,
            traceparent=self.traceparent,
            **options,
        )
        return await self.backend.request(request, self.on_progress)


def state_advice(location: Location) -> str:
    """Agents pass a server few variables, so it may choose another folder than the user's shell."""
    return (
        f"Packages come from the state folder {location.state!r}. If the user's own are missing, "
        "start this server with `--state DIR`, where DIR is the folder that `supervisor status` "
        "shows in the user's shell."
    )


async def list_tools(request: ToolRequest, package: str | None = None) -> Document:
    """List the tools that are live now, with their schemas.

    Packages change while this server runs, so your own list may be out of date. `call_tool` calls
    whatever is listed here. `stopped` names the packages that wait for the operator's
    `supervisor start`, and `unavailable` says why any other is missing.
    """
    answer = (await request.backend.request(calls.ToolsRequest(package))).to_json()
    for tool in answer["tools"]:
        tool["name"] = mcp_name(tool["name"])
    tools, answer["tools"] = answer["tools"], []
    answer["note"] = state_advice(request.location)
    names = [tool["name"] for tool in tools]
    room = request.max_message - sizes.ENVELOPE_BYTES - sizes.json_size([answer, names])
    answer["tools"], left_out = sizes.tools_within(tools, room)
    if left_out:
        answer["note"] += (
            f" These tools can be called, but are too large to describe: {', '.join(left_out)}."
            f" Try with `package`. {sizes.HOW_TO_RAISE}"
        )
    return answer


async def call_tool(
    request: ToolRequest,
    name: str,
    arguments: dict[str, Any] | None = None,
    timeout: float | None = None,
    key: str | None = None,
) -> Document:
    """Call any tool that `list_tools` shows, even one that your own list lacks.

    `timeout` is in seconds. Gives the tool's `value`, and the `digest` of the version that ran.
    For a call that must not act twice, give a `key` of your own, and repeat it with the same key
    if you get no answer. After OUTCOME_UNKNOWN, ask a person; do not try another key.
    """
    limit = ... if timeout is None else timeout
    return (await request.call(name, calls.encoded(arguments), timeout=limit, key=key)).to_json()


async def define_package(request: ToolRequest, package: str, source: str) -> Document:
    """Store a version of a package, and give its digest. It does not run until `promote_package`.

    `source` is one Python file, such as:

        from supervisor.sdk import Context, tool

        @tool(read_only=True)
        async def count(ctx: Context, path: str) -> int:
            "Count the lines of a file."
            result = await ctx.exec(["wc", "-l", ctx.path(path)], check=True)
            return int(result.stdout.split()[0])

    In the package `lines`, that is the tool `lines__count`. A tool may also be a plain `def`, with
    `ctx: BlockingContext` or with no `ctx`. An `async def` runs under trio. For asyncio, or for
    libraries, begin the source with a header such as:

        # /// script
        # dependencies = ["httpx"]
        # [tool.supervisor]
        # loop = "asyncio"
        # ///
    """
    return (
        await request.backend.request(packages.StageRequest(package, source.encode()))
    ).to_json()


async def inspect_package(
    request: ToolRequest, package: str | None = None, digest: str | None = None
) -> Document:
    """Show a package's source, by default that of its active version, and its latest history.

    With no `package`, give each package's active digest.
    """
    return await trio.to_thread.run_sync(_inspect, request.location, package, digest)


def _inspect(location: Location, package: str | None, digest: str | None) -> Document:
    status = answer_query(location, state.StatusRequest())
    active = {name: each.digest for name, each in status.packages.items()}
    if package is None:
        return {"packages": active}
    history = answer_query(location, state.HistoryRequest(package))
    # Keyed calls would crowd the changes out.
    events = [event for event in history.events if "key" not in event.details]
    document = {
        "package": package,
        "active": active.get(package),
        "history": [event.to_json() for event in events[-_EVENTS_SHOWN:]],
        "earlier_events": max(len(events) - _EVENTS_SHOWN, 0),
    }
    if wanted := digest or active.get(package):
        version = answer_query(location, state.ShowRequest(package, wanted))
        text = version.source.encode(errors="surrogateescape").decode(errors="replace")
        document |= {"digest": version.digest, "source": text, "lossy": text != version.source}
    return document


async def promote_package(
    request: ToolRequest,
    package: str,
    digest: str,
    expect: str | None = None,
    reason: str | None = None,
    token: str | None = None,
) -> Document:
    """Start a version from `define_package` and, if it comes up, make it the active one.

    If it does not, the error says why and nothing changes. With `expect`, the digest that you take
    to be active, a change by someone else is a CONFLICT. Call its tools with `call_tool`.
    A package with a contract must pass its tests. One that is HELD needs the hold's `token`.
    """
    promotion = packages.PromoteRequest(package, digest, expect=expect, reason=reason, token=token)
    return (await request.backend.request(promotion)).to_json()


async def rollback_package(
    request: ToolRequest,
    package: str,
    to: str | None = None,
    expect: str | None = None,
    reason: str | None = None,
    token: str | None = None,
) -> Document:
    """Return a package to its previous working version, or to the digest `to`.

    If the package has a canary and `to` is left out, this only withdraws the canary.
    """
    rollback = packages.RollbackRequest(package, to, expect, reason, token)
    return (await request.backend.request(rollback)).to_json()


class FixedTool:
    def __init__(self, function: Callable[..., Awaitable[Document]], *, read_only: bool) -> None:
        self.function = function
        self.signature = Signature(function.__name__, function, first=ToolRequest)
        self.document = {
            "name": function.__name__,
            "description": inspect.getdoc(function),
            "input_schema": self.signature.input_schema,
            "output_schema": self.signature.output_schema,
            "read_only": read_only,
        }


_READ_ONLY = (list_tools, inspect_package)
_ALWAYS = (list_tools, call_tool)
_MANAGING = (define_package, inspect_package, promote_package, rollback_package)


def fixed_tools(*, allow_manage: bool) -> dict[str, FixedTool]:
    functions = (*_ALWAYS, *_MANAGING) if allow_manage else _ALWAYS
    return {f.__name__: FixedTool(f, read_only=f in _READ_ONLY) for f in functions}


def no_such_tool(name: str) -> SupervisorError:
    if name in (function.__name__ for function in _MANAGING):
        why = "This server was started without --allow-manage."
    else:
        why = "A package's tool is named PACKAGE__TOOL; `list_tools` shows them."
    return SupervisorError(codes.NOT_FOUND, f"There is no tool {name!r}. {why}")
