"""`supervisor stage`, `promote` and `rollback`."""

import os
import sys
import time
from typing import Any

import click

from supervisor._client import Client
from supervisor._common.documents import Document
from supervisor._common.source import name_for, read_source
from supervisor.cli._invocation import (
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
    "CANDIDATE_REJECTED",
    "INVALID_ARGUMENT",
    "TOO_LARGE",
    "GATE_FAILED",
    "GATE_UNTRUSTED",
    "APPROVAL_REQUIRED",
)

name_option = click.option("--name", metavar="NAME", help="Default: the file's stem.")


@command("stage")
@click.argument("file", type=click.Path())
@name_option
@token_option
def stage_command(invocation: Invocation, file: str, name: str | None, **terms: Any) -> None:
    """Store a package's file as a version. Nothing of it runs."""
    source = source_text(file)
    package = name_for(file, name)
    answer = invocation.ask(f"Staging {package}", "stage", package=package, source=source, **terms)
    version = f"{package}@{short(answer['digest'])}"
    invocation.answer(answer, f"Staged {version}. Next: supervisor promote {version}")


@command("promote")
@click.argument("target", metavar="FILE|NAME@DIGEST", type=click.Path())
@name_option
@expect_option
@change_options
@click.option("--watch", is_flag=True, help="Promote the file each time it is saved.")
def promote_command(
    invocation: Invocation, target: str, name: str | None, watch: bool, **terms: Any
) -> None:
    """Start a version and, if it comes up, make it active."""
    version = version_from(target, name, is_file=watch)
    if watch:
        _watch(invocation, target, version["package"], terms)
    else:
        answer = invocation.ask(f"Starting {version['package']}", "promote", **version, **terms)
        invocation.answer(answer, _switched("Promoted", answer))


def source_text(file: str) -> str:
    return read_source(file).decode("latin-1")


def version_from(target: str, name: str | None, *, is_file: bool = False) -> Document:
    """What names FILE or NAME@DIGEST in a request."""
    package, at, digest = target.partition("@")
    if is_file or not at or os.path.exists(target) or target.endswith(".py"):
        source = read_source(target)
        return _from_source(name_for(target, name), source)
    if name:
        raise click.UsageError("--name goes with a FILE; NAME@DIGEST has its name.")
    return {"package": package, "source": None, "digest": digest}


def _from_source(package: str, source: bytes) -> Document:
    return {"package": package, "source": source.decode("latin-1"), "digest": ""}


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
                    invocation.remark(f"Connected to another runtime (pid {client.pid}).")
                outage = None
                while True:
                    _promote_save(invocation, client, saves, package, terms)
        except SupervisorError as error:
            if error.code not in ("UNAVAILABLE", "SHUTTING_DOWN"):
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
        self._seen: bytes | str | None = None  # the content, or the code of the error in reading
        self._done: bytes | str | None = None

    def wait(self) -> bytes | SupervisorError:
        """The latest save. It gives the same one again until that is `done`."""
        while True:
            try:
                content: bytes | SupervisorError = read_source(self._file)
            except SupervisorError as error:
                content = error
            before, self._seen = self._seen, content if isinstance(content, bytes) else content.code
            if self._seen == before and self._seen not in (self._done, "NOT_FOUND"):
                return content
            time.sleep(_WATCH_SECONDS)

    def done(self) -> None:
        self._done = self._seen


def _promote_save(
    invocation: Invocation, client: Client, saves: _Saves, package: str, terms: Document
) -> None:
    saved = saves.wait()
    try:
        if isinstance(saved, SupervisorError):
            raise saved
        params = _from_source(package, saved) | terms
        answer = invocation.ask_of(client, f"Starting {package}", "promote", **params)
    except SupervisorError as error:
        # A save is sent again only if the runtime surely did nothing with it.
        if error.code != "SHUTTING_DOWN" and error.details.get("outcome") != "not_sent":
            saves.done()
        if error.code not in _FAULTS_OF_A_SAVE:
            raise
        report_error(error, as_json=False)
        return
    saves.done()
    invocation.answer(answer, _switched("Promoted", answer))
    sys.stdout.flush()
    if terms["expect"]:
        terms["expect"] = answer["digest"]


@command("rollback")
@package_argument()
@click.option("--to", metavar="DIGEST", help="Default: the previous working version.")
@expect_option
@change_options
def rollback_command(invocation: Invocation, package: str, **terms: Any) -> None:
    """Return to the previous working version. Repeat to go further."""
    answer = invocation.ask(f"Rolling back {package}", "rollback", package=package, **terms)
    invocation.answer(answer, _switched("Rolled back to", answer))


def _switched(verb: str, answer: Document) -> str:
    version = f"{answer['package']}@{short(answer['digest'])}"
    if not answer["changed"]:
        return f"{version} is already active."
    return f"{verb} {version}" + (
        f" (was {short(answer['previous'])})." if answer["previous"] else "."
    )
