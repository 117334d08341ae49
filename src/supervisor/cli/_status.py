"""`supervisor status`. It asks nothing of the runtime, so it answers even if that is stuck."""

from supervisor._api import state
from supervisor._api.holds import HoldInfo
from supervisor._common.documents import to_the_second
from supervisor.cli._invocation import Invocation, command
from supervisor.cli._text import first_line, print_table, printable, short


@command("status")
def status_command(invocation: Invocation) -> None:
    """Show the runtime, and each package's version and state."""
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
    print(f"runtime    {runtime}\n")
    rows = [
        (
            name,
            short(each.digest),
            short(each.contract),
            each.worker_pid,
            ": ".join(filter(None, (each.state, first_line(each.reason)))),
        )
        for name, each in status.packages.items()
    ]
    print_table(("PACKAGE", "VERSION", "CONTRACT", "WORKER", "STATE"), rows)
    if status.holds:
        print()
        print_table(("HOLDER", "PACKAGES", "UNTIL", "HOLD"), map(_hold_row, status.holds))


def _hold_row(hold: HoldInfo) -> tuple[str, ...]:
    condition = "held" if hold.state == "held" else f"lost: {hold.state.replace('_', ' ')}"
    return hold.holder, ", ".join(hold.packages), to_the_second(hold.expires_at), condition
