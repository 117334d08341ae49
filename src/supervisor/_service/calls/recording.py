"""What becomes of a call's notes when it ends: an entry in the record, and a canary's counts."""

from supervisor._api.calls import CallRequest
from supervisor._common import codes
from supervisor._common.documents import Document
from supervisor._common.outcomes import ArgumentsRefused
from supervisor._service.calls.route import Route
from supervisor._service.observing import CallNotes, clipped
from supervisor._service.packages import Catalog
from supervisor.errors import SupervisorError

# These say nothing about the version that had the call.
_EXCUSED = frozenset((codes.BUSY, codes.INTERRUPTED, codes.SHUTTING_DOWN, codes.NODE_LOST))
# JSON-RPC's codes for an invalid request, an unknown method and invalid parameters.
_CLIENTS_FAULTS = (-32600, -32601, -32602)


def record(
    catalog: Catalog,
    request: CallRequest,
    notes: CallNotes,
    route: Route | None,
    error: BaseException | None,
) -> None:
    """It never waits, so the call is recorded before shutdown can see that it has ended."""
    is_found = notes.digest is not None and not request.relay  # a server takes any name
    tool = request.tool if is_found else clipped(request.tool)
    entry = notes.entry(tool, None if error is None else _code_of(error))
    package = catalog.packages.get(tool.partition(".")[0])
    if not is_found and not (package and package.has_tool(tool)):
        # A caller can ask for any name, and only one that exists may become a metric's label.
        entry["counts_as"] = package.name if package else ""
    if notes.with_arguments:
        notes.add_arguments(entry, request.arguments, request.texts)
    if notes.replayed:
        entry["replayed"] = True
    is_excused = entry["error"] in _EXCUSED or isinstance(error, ArgumentsRefused)
    if is_excused or request.key is not None or notes.digest is None:
        entry["is_excused"] = True
    elif route and (trial := route.trial) and package and package.trial is trial:
        failed = int(error is not None)
        if notes.digest == trial.canary.digest:
            entry["trial"] = trial.canary.id, 1, failed, 0, 0
        else:
            refused = int(route.was_refused_by_canary)
            entry["trial"] = trial.canary.id, refused, refused, 1, failed
    catalog.host.recorder.add(entry)
    if package and "trial" in entry:
        catalog.judge(package)
    if notes.span:
        notes.span.end_call(entry)


def failure_in(answer: Document, catalog: Catalog, tool: str) -> SupervisorError | None:
    """What a wrapped server's own answer counts as, if not as a success."""
    if "error" not in answer:
        return SupervisorError(codes.TOOL_FAILED, "") if answer["result"].get("isError") else None
    if answer["error"].get("code") not in _CLIENTS_FAULTS:
        return SupervisorError(codes.TOOL_FAILED, "")
    # Its own tool's refusal is not excused, or a canary that refuses every call would never fail.
    package = catalog.packages.get(tool.partition(".")[0])
    kind = SupervisorError if package and package.has_tool(tool) else ArgumentsRefused
    return kind(codes.INVALID_ARGUMENT, "")


def _code_of(error: BaseException) -> str:
    if isinstance(error, SupervisorError):
        return error.code
    return codes.UNAVAILABLE if isinstance(error, Exception) else codes.INTERRUPTED
