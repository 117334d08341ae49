"""`supervisor status`. It asks nothing of the runtime, so it answers even if that is stuck."""

from supervisor._api import state
from supervisor._api.holds import HoldInfo
from supervisor._common.documents import to_the_second
from supervisor.cli._invocation import Invocation, command
from supervisor.cli._text import duration_text, first_line, print_table, printable, short


@command("status")
def status_command(invocation: Invocation) -> None:
    """Show the runtime, and each package's version, state and calls."""
    reply = invocation.query(state.StatusRequest())
    invocation.answer(reply, lambda: _print_status(reply))


def _print_status(status: state.Status) -> None:
    if status.pid:
        runtime = f"pid {status.pid}"
    elif status.served:
        runtime = "down; start `supervisor serve`, or run `supervisor shutdown` to do without"
    else:
        runtime = "none; one starts when needed"
    print("workspace ", printable(status.workspace, one_line=True))
    print("state     ", printable(status.state_dir, one_line=True))
    print(f"runtime    {runtime}")
    if status.http:
        print("http      ", printable(status.http, one_line=True))
    if fleet := status.fleet:
        address = printable(fleet.address, one_line=True)
        print(f"fleet      {address}, with a lease of {fleet.lease:g}s")
        if fleet.problem:
            print("problem   ", printable(fleet.problem.strip(), one_line=True))
    print()
    rows = [
        (
            name,
            short(each.digest),
            short(each.contract),
            each.worker_pid,
            *_recent(each.recent),
            ": ".join(filter(None, (each.state, first_line(each.reason)))),
        )
        for name, each in status.packages.items()
    ]
    headers = ("PACKAGE", "VERSION", "CONTRACT", "WORKER", "CALLS", "FAILED", "MEDIAN", "P95")
    print_table((*headers, "STATE"), rows)
    if status.fleet:
        print()
        _print_nodes(status.nodes)
    if canaries := [_canary_row(name, p.canary) for name, p in status.packages.items() if p.canary]:
        print()
        print_table(("CANARY", "SHARE", "GOOD CALLS", "FAILED", "INCUMBENT FAILED"), canaries)
    if status.holds:
        print()
        print_table(("HOLDER", "PACKAGES", "UNTIL", "HOLD"), map(_hold_row, status.holds))


def _print_nodes(nodes: list[state.NodeStatus]) -> None:
    if not nodes:
        print("The fleet has no nodes.")
        return
    print_table(("NODE", "PACKAGES", "STATE"), map(_node_row, nodes))
    problems = [
        (node.name, package, first_line(problem))
        for node in nodes
        for package, problem in sorted(node.problems.items())
    ]
    if problems:
        print()
        print_table(("NODE", "PACKAGE", "PROBLEM"), problems)


def _node_row(node: state.NodeStatus) -> tuple[str | None, ...]:
    condition = ": ".join(filter(None, (node.state, first_line(node.reason))))
    return node.name, ", ".join(sorted(node.workers)) or None, condition


def _recent(recent: state.RecentCalls | None) -> tuple[object, ...]:
    if not (recent and recent.calls):
        return (None,) * 4
    return recent.calls, recent.failures, duration_text(recent.median), duration_text(recent.p95)


def _canary_row(package: str, canary: state.CanaryStatus) -> tuple[str, ...]:
    return (
        f"{package}@{short(canary.digest)}",
        f"{canary.percent:g}%",
        f"{canary.calls - canary.failures} of {canary.canary_calls}",
        f"{canary.failures} of {canary.calls}",
        f"{canary.incumbent_failures} of {canary.incumbent_calls}",
    )


def _hold_row(hold: HoldInfo) -> tuple[str, ...]:
    condition = "held" if hold.state == "held" else f"lost: {hold.state.replace('_', ' ')}"
    return hold.holder, ", ".join(hold.packages), to_the_second(hold.expires_at), condition
