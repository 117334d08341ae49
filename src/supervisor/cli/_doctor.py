"""`supervisor doctor`: what this machine supports, found by trying it."""

import os
import platform
import resource
import sqlite3
from dataclasses import dataclass

import trio

from supervisor._common import codes, extras
from supervisor._common.location import Location
from supervisor._store import fleet, reading
from supervisor._version import VERSION
from supervisor.cli._invocation import Invocation, command
from supervisor.cli._text import first_line, print_table
from supervisor.errors import SupervisorError
from supervisor.exec import Sandbox, Supervisor, open_supervisor

# Some five for each of the runtime's 64 commands, one for each of 256 clients, and room for jobs.
_DESCRIPTORS_WANTED = 1024


@dataclass
class _Check:
    name: str
    ok: bool
    detail: str
    # The error that the command ends with if this check fails; None if it is only advice.
    code: str | None = None


@command("doctor")
def doctor_command(invocation: Invocation) -> None:
    """Say what this machine supports."""
    versions = (
        f"supervisor {VERSION}, Linux {platform.release()}, Python {platform.python_version()}, "
        f"SQLite {sqlite3.sqlite_version}"
    )
    checks = [
        _Check("versions", True, versions),
        *trio.run(_try_commands),
        _child_lists(),
        _descriptors(),
        *map(_extra, extras.EXTRAS),
        _state(invocation.location),
    ]
    documents = [
        {"name": c.name, "ok": c.ok, "required": c.code is not None, "detail": c.detail}
        for c in checks
    ]
    if not invocation.as_json:
        rows = [(c.name, "ok" if c.ok else "FAILED" if c.code else "no", c.detail) for c in checks]
        print_table(("CHECK", "RESULT", "DETAIL"), rows)
    for check in checks:
        if check.code and not check.ok:
            raise SupervisorError(check.code, check.detail, checks=documents)
    invocation.answer({"ok": True, "checks": documents}, lambda: None)


async def _try_commands() -> list[_Check]:
    try:
        async with open_supervisor() as runner:
            result = await runner.exec(["/bin/sh", "-c", "sleep 30 &"], linger=0)
            try:
                version = first_line((await runner.exec(["git", "--version"], check=True)).stdout)
                git = _Check("git", True, version)
            except SupervisorError as error:
                git = _Check("git", False, f"git_worktree needs it. {error.message}")
            sandbox = await _try_sandbox(runner)
    except SupervisorError as error:
        return [_Check("commands", False, error.message, error.code)]
    stopped = bool(result.leftovers)
    detail = f"a background child was {'found and stopped' if stopped else 'not found'}"
    return [_Check("commands", stopped, detail, codes.UNSUPPORTED_PLATFORM), sandbox, git]


async def _try_sandbox(runner: Supervisor) -> _Check:
    try:
        result = await runner.exec(
            ["/bin/sh", "-c", ":"], cwd="/", sandbox=Sandbox(), network="loopback", check=True
        )
    except SupervisorError as error:
        return _Check("sandbox", False, error.message)
    assert result.sandbox
    confined = "writes, signals, tracing, limits"
    if result.sandbox.sockets == "refused":
        detail = f"it confines {confined}, sockets and the network"
    else:
        detail = (
            f"it confines {confined} and the network, but only hides the known folders of "
            "sockets, since refusing all of them takes Linux 7.1"
        )
    return _Check("sandbox", True, f"with Landlock {result.sandbox.landlock}, {detail}")


def _child_lists() -> _Check:
    listed = os.path.exists("/proc/thread-self/children")
    slower = "stopping a command scans all of /proc, which is slower"
    return _Check("child lists", listed, "the kernel lists children" if listed else slower)


def _descriptors() -> _Check:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    enough = limit >= _DESCRIPTORS_WANTED
    advice = "" if enough else f"; a busy runtime needs {_DESCRIPTORS_WANTED} (ulimit -n)"
    return _Check("descriptors", enough, f"up to {limit}{advice}")


def _extra(name: str) -> _Check:
    advice = extras.missing(name)
    return _Check(f"{name} extra", advice is None, advice or "installed")


def _state(location: Location) -> _Check:
    try:
        with reading(location):
            fleet.earlier_work_may_run(location)  # which fails if the leases are garbled
    except SupervisorError as error:
        return _Check("state", False, error.message, error.code)
    nearest = location.state
    while not os.path.exists(nearest):
        nearest = os.path.dirname(nearest)
    if not os.access(nearest, os.W_OK | os.X_OK):
        return _Check("state", False, f"{nearest} is not writable", codes.STATE_WRITE_FAILED)
    made = "" if nearest == location.state else " (made at first use)"
    return _Check("state", True, location.state + made, codes.STATE_WRITE_FAILED)
