"""`supervisor status`. It asks nothing of the runtime, so it answers even if that is stuck."""

import contextlib
import os

from supervisor._common import locks
from supervisor._common.documents import Document, to_the_second
from supervisor._common.launch import WORKER_MODULE
from supervisor._store import History, contracts, holds, package_states, reading
from supervisor.cli._invocation import Invocation, command
from supervisor.cli._text import first_line, print_table, printable, short


@command("status")
def status_command(invocation: Invocation) -> None:
    """Show the runtime, and each package's version and state."""
    location = invocation.location
    with reading(location) as database:
        history = History(database)
        current = package_states(history)
        gated = {name: contracts.current(history, name) for name in current}
        claims = holds.shown(database)
    holder = locks.holder(location.lock)
    workers = _workers(holder.pid, location.state) if holder else {}
    packages = {}
    for name, standing in current.items():
        worker_pid = workers.get((name, standing.digest))
        state = "running" if worker_pid else "idle"
        if standing.stopped or standing.unavailable:
            state = "stopped" if standing.stopped else "unavailable"
        packages[name] = {
            "digest": standing.digest,
            "worker_pid": worker_pid,
            "state": state,
            "reason": standing.unavailable and standing.unavailable.reason,
            "contract": (contract := gated[name]) and contract.digest,
        }
    document = {
        "workspace": location.workspace,
        "state_dir": location.state,
        "pid": holder and holder.pid,
        "served": os.path.exists(location.served_marker),
        "packages": packages,
        # An offer that outlived its runtime binds nobody: the next one releases it as it starts.
        "holds": [hold.as_json() for hold in claims if holder or hold.state != "offered"],
    }
    invocation.answer(document, lambda: _print_status(document))


def _workers(runtime_pid: int, state: str) -> dict[tuple[str, str | None], int]:
    """The youngest worker of each version, known by the label on its command line."""
    import psutil

    found = []
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(runtime_pid).children(recursive=True):
            with contextlib.suppress(psutil.Error, OSError):
                argv = process.cmdline()
                # A process that a worker forked has its command line, but leads no session.
                is_ours = WORKER_MODULE in argv and argv[-3:-2] == [state]
                if is_ours and os.getsid(process.pid) == process.pid:
                    found.append((process.create_time(), process.pid, argv[-2], argv[-1]))
    return {(package, digest): pid for _, pid, package, digest in sorted(found)}


def _print_status(document: Document) -> None:
    if document["pid"]:
        runtime = f"pid {document['pid']}"
    elif document["served"]:
        runtime = "down; start `supervisor serve`, or run `supervisor shutdown` to do without"
    else:
        runtime = "none; one starts when needed"
    print("workspace ", printable(document["workspace"], one_line=True))
    print("state     ", printable(document["state_dir"], one_line=True))
    print(f"runtime    {runtime}\n")
    rows = [
        (
            name,
            short(each["digest"]),
            short(each["contract"]),
            each["worker_pid"],
            ": ".join(filter(None, (each["state"], first_line(each["reason"])))),
        )
        for name, each in document["packages"].items()
    ]
    print_table(("PACKAGE", "VERSION", "CONTRACT", "WORKER", "STATE"), rows)
    if document["holds"]:
        print()
        print_table(("HOLDER", "PACKAGES", "UNTIL", "HOLD"), map(_hold_row, document["holds"]))


def _hold_row(hold: Document) -> tuple[str, ...]:
    state = "held" if hold["state"] == "held" else f"lost: {hold['state'].replace('_', ' ')}"
    return hold["holder"], ", ".join(hold["packages"]), to_the_second(hold["expires_at"]), state
