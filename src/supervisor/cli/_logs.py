"""`supervisor logs`: what packages have printed."""

import codecs
import contextlib
import os
import re
import time
from typing import BinaryIO

import click

from supervisor._common.location import Location
from supervisor._store import History, check_known, reading
from supervisor.cli._invocation import Invocation, command, package_argument
from supervisor.cli._text import write_content

_FOLLOW_SECONDS = 0.1
_HEADING_MARK = re.compile("^==>", re.MULTILINE)


class _Log:
    """Reads on through a log's rotations."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._file: BinaryIO | None = None

    def read_new(self) -> str:
        # Opened before ours is read: once the path is another file, ours gets nothing more.
        latest, previous = _open(self._path), _open(f"{self._path}.1")
        files = [self._file] if self._file else []  # oldest first
        caught_up = _is_same(latest, self._file)
        for file in filter(None, (previous, latest)):
            if caught_up or any(_is_same(file, other) for other in files):
                file.close()
            else:
                files.append(file)
        data = b"".join(file.read() for file in files)
        self._file = files.pop() if files else None
        for file in files:
            file.close()
        return self._decode(data)

    def close(self) -> None:
        if self._file:
            self._file.close()


class Headings:
    """Says whose log follows, by a line that no log can forge, even across two reads."""

    def __init__(self) -> None:
        self._package: str | None = None
        self._line_start = ""  # of the line that is not yet ended

    def put_over(self, package: str, text: str) -> str:
        heading = ""
        if package != self._package:
            heading = "\n" * bool(self._line_start) + f"==> {package} <==\n"
            self._package, self._line_start = package, ""
        written = self._line_start
        lines = _HEADING_MARK.sub(r"==\\>", written + text)
        self._line_start = lines.rpartition("\n")[2][: len("==>")]
        return heading + lines[len(written) :]


def _is_same(one: BinaryIO | None, other: BinaryIO | None) -> bool:
    return bool(one and other and os.path.sameopenfile(one.fileno(), other.fileno()))


def _open(path: str) -> BinaryIO | None:
    try:
        return open(path, "rb")
    except FileNotFoundError:
        return None


@command("logs")
@package_argument(required=False, metavar="[NAME]")
@click.option("-f", "--follow", is_flag=True, help="Go on printing what is added.")
def logs_command(invocation: Invocation, package: str | None, follow: bool) -> None:
    """Print what every package, or one, has printed or logged."""
    if follow and invocation.as_json:
        raise click.UsageError("--follow never ends, so it has no one document for --json.")
    location = invocation.location
    if package is not None:
        with reading(location) as database:
            check_known(History(database), package)
    logs: dict[str, _Log] = {}
    with contextlib.ExitStack() as stack:

        def read_new() -> dict[str, str]:
            for name in [package] if package else _logged_packages(location):
                if name not in logs:
                    logs[name] = stack.enter_context(
                        contextlib.closing(_Log(location.log_of(name)))
                    )
            return {name: log.read_new() for name, log in logs.items()}

        if invocation.as_json:
            invocation.answer({"logs": read_new()}, "")
            return
        headings = Headings()
        while True:
            for name, text in read_new().items():
                if text:
                    write_content(text if package else headings.put_over(name, text))
            if not follow:
                return
            time.sleep(_FOLLOW_SECONDS)


def _logged_packages(location: Location) -> list[str]:
    names = os.listdir(location.logs) if os.path.isdir(location.logs) else []
    return sorted(name.removesuffix(".log") for name in names if name.endswith(".log"))
