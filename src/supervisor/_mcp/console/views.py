"""Answers the page's requests. None of them starts a worker, or counts as a call.

This runs in the runtime's process. So each view only sends requests from the event loop, and
returns a function that does the rest, which runs in a thread. Every list is bounded, and says
whether it was clipped.
"""

import functools
import json
import re
from collections.abc import Awaitable, Callable, Mapping

import trio

from supervisor._api import calls, monitoring, runtime, state
from supervisor._common import checks, codes
from supervisor._common.documents import Document
from supervisor._common.location import Location
from supervisor._mcp.backend import Backend
from supervisor._mcp.console.activity import SPANS, Activity
from supervisor._mcp.console.processes import trees
from supervisor._mcp.console.text import clipped, command_line, visible
from supervisor._queries.monitoring import shown
from supervisor._store import call_record
from supervisor.errors import SupervisorError

MOST_CALLS = 100
MOST_EVENTS = 50
MOST_OPERATIONS = 100
_EVENTS_SEARCHED = 1000
_PROGRAMS_LISTED = 3
_TEXT_CHARACTERS = 1000
_DROPPED = re.compile(r"^supervisor_call_records_dropped_total (\S+)$", re.MULTILINE)

_Query = Mapping[str, str]
_Work = Callable[[], Document]

_limiter = trio.lowlevel.RunVar[trio.CapacityLimiter | None]("the console's thread", None)


async def data(backend: Backend, name: str, query: _Query) -> Document:
    """The answer to GET `/api/NAME`. Raises `SupervisorError` for a bad name or query."""
    if name not in _VIEWS:
        hint = checks.suggest(name[:80], _VIEWS, "views")
        raise SupervisorError(codes.NOT_FOUND, f"The console has no view {name!r:.80}. {hint}")
    view, parameters = _VIEWS[name]
    if unknown := query.keys() - parameters:
        raise checks.invalid(f"The view {name} takes no {min(unknown)!r:.80}.")
    work = await view(backend, query)
    try:
        document: Document = await trio.to_thread.run_sync(
            lambda: visible(work()), limiter=_one_thread(), abandon_on_cancel=True
        )
    except (OSError, RuntimeError) as error:  # RuntimeError: no thread could be started
        raise SupervisorError(codes.UNAVAILABLE, f"Cannot answer now: {error}.") from None
    return document


def _one_thread() -> trio.CapacityLimiter:
    """However many pages are open, they take none of the threads that the store needs."""
    if (limiter := _limiter.get()) is None:
        _limiter.set(limiter := trio.CapacityLimiter(1))
    return limiter


async def _status(backend: Backend, _: _Query) -> _Work:
    status = await backend.request(state.StatusRequest())
    operations = (await backend.request(calls.OperationsRequest())).operations
    return lambda: status.to_json() | {"unknown": sum(o.state == "unknown" for o in operations)}


async def _history(backend: Backend, query: _Query) -> _Work:
    request = state.HistoryRequest(_required(query, "package"), limit=_EVENTS_SEARCHED)
    events = (await backend.request(request)).events

    def work() -> Document:
        # Each keyed call adds events, which would crowd out those of the versions.
        wanted = [each for each in reversed(events) if "key" not in each.details]
        return {
            "events": [_event(each) for each in wanted[:MOST_EVENTS]],
            "clipped": len(wanted) > MOST_EVENTS or len(events) == _EVENTS_SEARCHED,
        }

    return work


def _event(event: state.HistoryEvent) -> Document:
    document = event.to_json()
    del document["details"]  # the gate's has its whole report
    return document | {"reason": event.reason and clipped(event.reason, _TEXT_CHARACTERS)}


async def _activity(backend: Backend, query: _Query) -> _Work:
    if (span := query.get("span", "1h")) not in SPANS:
        raise checks.invalid(f"span must be one of {', '.join(SPANS)}, not {span!r:.80}.")
    status = await backend.request(state.StatusRequest())
    # Only the metrics know of the calls that were dropped while the disk could not be written.
    metrics = await backend.request(monitoring.MetricsRequest())

    def work() -> Document:
        [dropped] = _DROPPED.findall(metrics.text)
        plot = _activity_of(status.workspace, status.state_dir).plot(span, query.get("package"))
        return plot | {"dropped": int(float(dropped))}

    return work


@functools.lru_cache(maxsize=1)
def _activity_of(workspace: str, state_folder: str) -> Activity:
    return Activity(Location(workspace, state_folder))


async def _calls(backend: Backend, query: _Query) -> _Work:
    if query.get("failed") not in (None, "1"):
        raise checks.invalid("failed must be 1, or left out.")
    # One more than is shown, to learn whether there are more.
    request = monitoring.CallsRequest(query.get("package"), None, "failed" in query, MOST_CALLS + 1)
    found = (await backend.request(request)).calls
    return lambda: {
        "calls": [_listed(call) for call in found[::-1][:MOST_CALLS]],
        "clipped": len(found) > MOST_CALLS,
    }


def _listed(call: monitoring.RecordedCall) -> Document:
    """Without its commands and arguments, which can be large."""
    fields = ("id", "tool", "digest", "at", "duration", "error", "replayed", "node")
    return {name: getattr(call, name) for name in fields} | {
        "programs": [command.program for command in call.commands[:_PROGRAMS_LISTED]],
        "command_count": len(call.commands) + call.commands_left_out,
    }


async def _call(backend: Backend, query: _Query) -> _Work:
    call_id = _required(query, "id")
    status = await backend.request(state.StatusRequest())

    def work() -> Document:
        entry = call_record.entry_with_id(Location(status.workspace, status.state_dir), call_id)
        if entry is None:
            message = f"The record has no call {call_id!r:.80}. It keeps only the latest."
            raise SupervisorError(codes.NOT_FOUND, message)
        call = shown(entry)
        if "arguments" in call:
            call["arguments"] = _as_text(call["arguments"])
        for command in call["commands"]:
            command["line"] = command_line(command.pop("argv", None) or [command["program"]])
        return call

    return work


async def _processes(backend: Backend, _: _Query) -> _Work:
    return functools.partial(trees, await backend.request(runtime.ProcessesRequest()))


async def _operations(backend: Backend, _: _Query) -> _Work:
    status = await backend.request(state.StatusRequest())
    operations = (await backend.request(calls.OperationsRequest())).operations

    def work() -> Document:
        unknown = [each for each in operations if each.state == "unknown"]
        return {
            "unknown": [_unknown(each, status) for each in unknown[:MOST_OPERATIONS]],
            "left_out": len(unknown[MOST_OPERATIONS:]),
            "running": len(operations) - len(unknown),
        }

    return work


def _unknown(operation: calls.OpenOperation, status: state.Status) -> Document:
    def resolve(*verdict: str) -> str:
        place = ("--workspace", status.workspace, "--state", status.state_dir)
        # After `--`, a key that begins with a dash is not taken for an option.
        return command_line(["supervisor", "resolve", *place, *verdict, "--", operation.key])

    return operation.to_json() | {
        "arguments": clipped(_as_text(operation.arguments), _TEXT_CHARACTERS),
        "if_done": resolve("--done", "--value", "null"),
        "if_not_done": resolve("--not-done"),
    }


def _as_text(arguments: Document) -> str:
    """A browser that parsed them would round their large numbers."""
    return json.dumps(arguments, ensure_ascii=False)


def _required(query: _Query, name: str) -> str:
    if not query.get(name):
        raise checks.invalid(f"This view needs the parameter {name}.")
    return query[name]


_VIEWS: dict[str, tuple[Callable[[Backend, _Query], Awaitable[_Work]], set[str]]] = {
    "status": (_status, set()),
    "history": (_history, {"package"}),
    "activity": (_activity, {"package", "span"}),
    "calls": (_calls, {"package", "failed"}),
    "call": (_call, {"id"}),
    "processes": (_processes, set()),
    "operations": (_operations, set()),
}
