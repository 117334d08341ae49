"""Each query reads one snapshot of the database, and blocks."""

import contextlib
import dataclasses
import os
from collections.abc import Callable
from typing import Any, cast

from supervisor._api import ReplyT, Request, calls, settings, state
from supervisor._api import contracts as contracts_api
from supervisor._api import descriptions as descriptions_api
from supervisor._api.holds import HoldInfo
from supervisor._api.monitoring import CallsRequest, MetricsRequest
from supervisor._common import bundle, checks, locks
from supervisor._common.escapes import escaped
from supervisor._common.launch import WORKER_MODULES
from supervisor._common.location import Location
from supervisor._common.names import check_name
from supervisor._queries import monitoring
from supervisor._queries.nodes import fleet_view
from supervisor._store import (
    Canary,
    History,
    Summary,
    back_up,
    call_record,
    check_known,
    contracts,
    holds,
    http_files,
    keys,
    package_states,
    reading,
    stored_version,
)

_Query = Callable[[Location, Any], ReplyT]

_QUERIES: dict[type[Request[Any]], _Query[Any]] = {}


def answer(location: Location, request: Request[ReplyT]) -> ReplyT:
    return cast(ReplyT, _QUERIES[type(request)](location, request))


def _implements(request_type: type[Request[ReplyT]]) -> Callable[[_Query[ReplyT]], _Query[ReplyT]]:
    def register(query: _Query[ReplyT]) -> _Query[ReplyT]:
        _QUERIES[request_type] = query
        return query

    return register


@_implements(state.StatusRequest)
def _status(location: Location, _: state.StatusRequest) -> state.Status:
    with reading(location) as database:
        history = History(database)
        states = package_states(history)
        contract_of = {name: contracts.current(history, name) for name in states}
        claims = holds.shown(database)
    runtime, summary = locks.holder(location.lock), call_record.read_summary(location)
    fleet, nodes = fleet_view(location, runtime) or (None, [])
    workers = _worker_pids(runtime.pid, location.state) if runtime and not fleet else {}
    on_nodes = {name for node in nodes for name in node.workers}
    packages = {}
    for name, package in states.items():
        assert package.digest
        worker_pid, contract = workers.get((name, package.digest)), contract_of[name]
        condition = "running" if worker_pid or name in on_nodes else "idle"
        if package.stopped or package.unavailable:
            condition = "stopped" if package.stopped else "unavailable"
        packages[name] = state.PackageStatus(
            digest=package.digest,
            worker_pid=worker_pid,
            state=condition,
            reason=package.unavailable.reason if package.unavailable else None,
            contract=contract.digest if contract else None,
            canary=_canary_status(package.canary, summary, name) if package.canary else None,
            recent=state.RecentCalls(*summary.recent(name)),
        )
    # An offer that has outlived its runtime binds nobody: the next one releases it as it starts.
    claims = [hold for hold in claims if runtime or hold.state != "offered"]
    return state.Status(
        workspace=location.workspace,
        state_dir=location.state,
        pid=runtime.pid if runtime else None,
        served=os.path.exists(location.served_marker),
        packages=packages,
        holds=[HoldInfo.from_json(hold.as_json()) for hold in claims],
        fleet=fleet,
        nodes=nodes,
        http=http_files.read_address(location, runtime.pid) if runtime else None,
    )


def _canary_status(canary: Canary, summary: Summary, package: str) -> state.CanaryStatus:
    counts = dataclasses.asdict(summary.counts_of(package, canary))
    return state.CanaryStatus(
        canary.digest, canary.percent, canary_calls=canary.good_calls, **counts
    )


def _worker_pids(runtime_pid: int, state_folder: str) -> dict[tuple[str, str], int]:
    """The youngest worker of each package and digest, known by the label on its command line."""
    import psutil

    found = []
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(runtime_pid).children(recursive=True):
            with contextlib.suppress(psutil.Error, OSError):
                argv = process.cmdline()
                is_ours = not WORKER_MODULES.isdisjoint(argv) and argv[-3:-2] == [state_folder]
                # A process that a worker has forked has its command line, but leads no session.
                if is_ours and os.getsid(process.pid) == process.pid:
                    found.append((process.create_time(), process.pid, argv[-2], argv[-1]))
    return {(package, digest): pid for _, pid, package, digest in sorted(found)}


@_implements(state.HistoryRequest)
def _history(location: Location, request: state.HistoryRequest) -> state.HistoryEvents:
    limit = None if request.limit is None else checks.count("limit", request.limit, minimum=1)
    with reading(location) as database:
        history = History(database)
        if request.package is not None:
            check_known(history, request.package)
        events = history.events(request.package, request.since, limit)
    return state.HistoryEvents([state.HistoryEvent(**vars(event)) for event in events])


@_implements(state.ShowRequest)
def _show(location: Location, request: state.ShowRequest) -> state.StoredVersion:
    name = request.package if request.digest is None else f"{request.package}@{request.digest}"
    with reading(location) as database:
        package, digest, source = stored_version(location, History(database), name)
    contents = bundle.decode(source)
    lock = None if contents.lock is None else _as_text(contents.lock)
    if not contents.is_folder:
        return state.StoredVersion(
            package, digest, _as_text(contents.files[bundle.SCRIPT]), lock=lock
        )
    files, listing = {}, []
    for path, data in sorted(contents.files.items(), key=lambda file: file[0] != bundle.INIT):
        text = files[path] = _as_text(data) if bundle.is_text(path, data) else None
        shown = f"({len(data)} bytes that are not text)" if text is None else text
        listing += [f"==> {escaped(path, one_line=True)} <==", shown.removesuffix("\n"), ""]
    return state.StoredVersion(package, digest, "\n".join(listing), files, lock)


@_implements(settings.SettingsRequest)
def _settings(location: Location, request: settings.SettingsRequest) -> settings.PackageSettings:
    with reading(location) as database:
        stored = History(database).state_of(check_name("package", request.package)).settings
    return settings.PackageSettings(request.package, stored.shown())


@_implements(contracts_api.GetContractRequest)
def _get_contract(
    location: Location, request: contracts_api.GetContractRequest
) -> contracts_api.StoredContract:
    with reading(location) as database:
        contract = contracts.required(History(database), request.package)
    source = _as_text(contracts.read_file(location, contract.digest))
    document = {"package": request.package, **contract.as_json(), "source": source}
    return contracts_api.StoredContract.from_json(document)


def _as_text(source: bytes) -> str:
    """A source with a coding line need not be UTF-8. This text encodes back to the same bytes."""
    return source.decode(errors="surrogateescape")


@_implements(calls.OperationsRequest)
def _operations(location: Location, _: calls.OperationsRequest) -> calls.OpenOperations:
    with reading(location) as database:
        return calls.OpenOperations.from_json({"operations": keys.unsettled(database, location)})


@_implements(state.BackupRequest)
def _backup(location: Location, request: state.BackupRequest) -> state.BackedUp:
    return state.BackedUp.from_json(back_up(location, request.path))


@_implements(descriptions_api.ExportRequest)
def _export(
    location: Location, request: descriptions_api.ExportRequest
) -> descriptions_api.Exported:
    from supervisor._store import descriptions

    packages, dropped = descriptions.export(location, request.path)
    digests = {name: entry.digest for name, entry in packages.items()}
    warnings = [f"The description had {name}, and no longer does." for name in dropped]
    return descriptions_api.Exported(request.path, digests, warnings)


_implements(CallsRequest)(monitoring.calls)
_implements(MetricsRequest)(monitoring.metrics)
