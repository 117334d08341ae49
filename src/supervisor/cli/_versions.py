"""`supervisor stage`, `promote` and `rollback`."""

import os
import sys
import time
from typing import Any

import click

from supervisor._api import packages
from supervisor._client import ReconnectingClient
from supervisor._common import codes
from supervisor._common.documents import Document
from supervisor._common.source import name_for
from supervisor._common.version_source import read_version
from supervisor.cli import _units
from supervisor.cli._invocation import (
    Function,
    Invocation,
    change_options,
    command,
    expect_option,
    package_argument,
    report_error,
    token_option,
)
from supervisor.cli._text import short
from supervisor.errors import SupervisorError

_WATCH_SECONDS = 0.15
_RECONNECT_SECONDS = 0.5
# The faults of one save, which the next may mend.
_FAULTS_OF_A_SAVE = (
    codes.CANDIDATE_REJECTED,
    codes.INVALID_ARGUMENT,
    codes.TOO_LARGE,
    codes.GATE_FAILED,
    codes.GATE_UNTRUSTED,
    codes.APPROVAL_REQUIRED,
)

name_option = click.option("--name", metavar="NAME", help="Default: that of the file or folder.")
upgrade_option = click.option(
    "--upgrade", is_flag=True, help="Resolve its dependencies afresh, and not from an earlier lock."
)


def canary_options(function: Function) -> Function:
    share = click.option(
        "--canary",
        type=_units.percentage,
        metavar="PERCENT",
        help="First try it on this share of calls.",
    )
    calls = click.option(
        "--canary-calls",
        type=click.IntRange(min=1),
        metavar="N",
        help="Good calls after which the canary is promoted. Default: 100.",
    )
    return share(calls(function))


@command("stage")
@click.argument("file", metavar="PATH", type=click.Path())
@name_option
@upgrade_option
@token_option
def stage_command(invocation: Invocation, file: str, name: str | None, **terms: Any) -> None:
    """Store a package's file or folder as a version. Its code does not run."""
    source = invocation.read_version(file)
    package = name_for(file, name)
    reply = invocation.ask(f"Staging {package}", packages.StageRequest(package, source, **terms))
    version = f"{package}@{short(reply.digest)}"
    invocation.answer(reply, f"Staged {version}. Next: supervisor promote {version}")


@command("promote")
@click.argument("target", metavar="PATH|NAME@DIGEST", type=click.Path())
@name_option
@upgrade_option
@expect_option
@change_options
@canary_options
@click.option("--watch", is_flag=True, help="Promote the file or folder at each save.")
def promote_command(
    invocation: Invocation, target: str, name: str | None, watch: bool, **terms: Any
) -> None:
    """Start a version and, if it comes up, make it active."""
    package, digest, source = version_from(
        invocation, target, name, terms["upgrade"], is_path=watch
    )
    if watch:
        _watch(invocation, target, package, terms)
    else:
        request = packages.PromoteRequest(package, digest, source, **terms)
        reply = invocation.ask(f"Starting {package}", request)
        invocation.answer(reply, switched("Promoted", reply))


def version_from(
    invocation: Invocation, target: str, name: str | None, upgrade: bool, *, is_path: bool = False
) -> tuple[str, str, bytes | None]:
    """The package of PATH or NAME@DIGEST, and then either its digest or its source."""
    package, at, digest = target.partition("@")
    if is_path or not at or os.path.exists(target) or target.endswith(".py"):
        source = invocation.read_version(target)
        return name_for(target, name), "", source
    if name:
        raise click.UsageError("--name goes with a FILE; NAME@DIGEST has its name.")
    if upgrade:
        raise click.UsageError("--upgrade goes with a file or a folder; a digest fixes its lock.")
    return package, digest, None


def _watch(invocation: Invocation, file: str, package: str, terms: Document) -> None:
    if invocation.as_json:
        raise click.UsageError("--watch never ends, so it has no one document for --json.")
    print(f"Watching {file}. Ctrl-C ends it.", file=sys.stderr)
    saves, outage = _Saves(file), None
    while True:
        try:
            # Staying connected keeps one runtime up between saves.
            with invocation.connect() as client:
                if outage:
                    invocation.remark(f"Connected to another runtime (pid {client.runtime_pid}).")
                outage = None
                while True:
                    _promote_save(invocation, client, saves, package, terms)
        except SupervisorError as error:
            if error.code not in (codes.UNAVAILABLE, codes.SHUTTING_DOWN):
                raise
            if error.message != outage and error.details.get("outcome") != "not_sent":
                report_error(error, as_json=False)
            outage = error.message
        saves.wait()  # so that a runtime that was shut down is not started again for nothing
        time.sleep(_RECONNECT_SECONDS)


class _Saves:
    """Each new content, once two looks agree: editors truncate, delete and rename as they save."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._seen: bytes | str | None = None  # the content, or why it could not be read
        self._done: bytes | str | None = None

    def wait(self) -> bytes | SupervisorError:
        """The latest save. It gives the same one again until that is `done`."""
        while True:
            began = time.monotonic()
            try:
                content: bytes | SupervisorError = read_version(self._file)[0]
            except SupervisorError as error:
                content = error
            before, self._seen = self._seen, content if isinstance(content, bytes) else str(content)
            is_missing = isinstance(content, SupervisorError) and content.code == codes.NOT_FOUND
            if self._seen == before and self._seen != self._done and not is_missing:
                return content
            # A large folder is looked at less often, so that watching it takes little CPU.
            time.sleep(max(_WATCH_SECONDS, 10 * (time.monotonic() - began)))

    def done(self) -> None:
        self._done = self._seen


def _promote_save(
    invocation: Invocation, client: ReconnectingClient, saves: _Saves, package: str, terms: Document
) -> None:
    saved = saves.wait()
    try:
        if isinstance(saved, SupervisorError):
            raise saved
        request = packages.PromoteRequest(package, source=saved, **terms)
        reply = invocation.ask_of(client, f"Starting {package}", request)
    except SupervisorError as error:
        # A save is sent again only if the runtime surely did nothing with it.
        if error.code != codes.SHUTTING_DOWN and error.details.get("outcome") != "not_sent":
            saves.done()
        if error.code not in _FAULTS_OF_A_SAVE:
            raise
        report_error(error, as_json=False)
        return
    saves.done()
    invocation.answer(reply, switched("Promoted", reply))
    sys.stdout.flush()
    terms["upgrade"] = False  # later saves keep the lock that this one got
    if terms["expect"] and not reply.canary:
        terms["expect"] = reply.digest


@command("rollback")
@package_argument()
@click.option("--to", metavar="DIGEST", help="Default: the previous working version.")
@expect_option
@change_options
def rollback_command(invocation: Invocation, package: str, **terms: Any) -> None:
    """Return to the previous working version. Repeat to go further.

    If the package has a canary, only the canary is withdrawn.
    """
    reply = invocation.ask(f"Rolling back {package}", packages.RollbackRequest(package, **terms))
    invocation.answer(reply, switched("Rolled back to", reply))


def switched(verb: str, reply: packages.Switched) -> str:
    version = f"{reply.package}@{short(reply.digest)}"
    if not reply.changed:
        return f"{version} is already active."
    lines = [f"Withdrew the canary {reply.package}@{short(reply.withdrawn)}."] * bool(
        reply.withdrawn
    )
    if reply.canary:
        lines.append(
            f"{version} gets {reply.canary:g}% of the calls, beside {short(reply.previous)}. "
            "`supervisor status` shows how it does."
        )
    elif reply.digest == reply.previous:
        lines.append(f"{version} stays active.")
    else:
        was = f" (was {short(reply.previous)})" if reply.previous else ""
        lines.append(f"{verb} {version}{was}.")
    return "\n".join(lines)
