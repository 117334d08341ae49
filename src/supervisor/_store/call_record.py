"""The record of calls: a line of JSON for each call that has ended, in numbered segment files.

It is apart from the database, because it is written far more often and may lose its newest lines.
Nothing here is synced. A line that a crash has cut short is skipped by readers.

The record is bounded by deleting whole segments, the oldest first. A `Summary` of all calls so far
is saved now and then, with the position that it has reached. A reader adds the lines after that.
"""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from supervisor._common import codes
from supervisor._common.location import Location
from supervisor._store.call_summary import Entry, Summary, is_entry
from supervisor.errors import SupervisorError

SEGMENT_BYTES = 2 * 1024 * 1024
SEGMENTS = 8
KEPT_SECONDS = 7 * 24 * 60 * 60
# An entry is deleted with its segment, so a segment must not span too long a time.
_SEGMENT_SECONDS = 24 * 60 * 60
PRUNE_SECONDS = 60 * 60
_SUMMARY = "summary.json"


class Position(NamedTuple):
    """A place in the record. A segment's number is the time at which it was begun, in seconds."""

    segment: int = 0
    offset: int = 0


def _path(location: Location, segment: int) -> str:
    return os.path.join(location.calls, f"{segment}.jsonl")


def _segments(location: Location) -> list[int]:
    try:
        names = [name.partition(".") for name in os.listdir(location.calls)]
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(int(stem) for stem, _, kind in names if kind == "jsonl" and stem.isdecimal())


def _whole_lines(location: Location, segment: int, offset: int = 0) -> bytes:
    try:
        with open(_path(location, segment), "rb") as file:
            file.seek(offset)
            data = file.read()
    except FileNotFoundError:  # it has just been deleted
        return b""
    return data[: data.rfind(b"\n") + 1]


@contextlib.contextmanager
def _reading(location: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"Cannot read the record of calls in {location.calls}: {error.strerror}."
        raise SupervisorError(codes.UNAVAILABLE, message) from None


def _parse(line: bytes) -> Entry | None:
    with contextlib.suppress(ValueError, RecursionError):
        if is_entry(entry := json.loads(line)):
            return dict(entry)
    return None


def _lines_with(data: bytes, text: bytes) -> Iterator[bytes]:
    """The last first. Searching the bytes is far quicker than parsing every line."""
    end = len(data)
    while (found := data.rfind(text, 0, end)) >= 0:
        end = data.rfind(b"\n", 0, found) + 1
        yield data[end : data.index(b"\n", found)]


class Filter(NamedTuple):
    """`name` is that of a package, or of one tool."""

    name: str | None = None
    since: float = 0
    only_failed: bool = False

    def admits(self, entry: Entry) -> bool:
        return (
            entry["at"] >= self.since
            and not (self.only_failed and entry["error"] is None)
            and self.name in (None, entry["tool"], entry["tool"].partition(".")[0])
        )

    @property
    def text(self) -> bytes:
        """What every line that it admits has in it."""
        tool = json.dumps(self.name or "", ensure_ascii=False)[:-1].encode(errors="replace")
        return b'"error":"' if self.only_failed else b'"tool":' + tool


def find(location: Location, wanted: Filter, limit: int | None) -> tuple[list[Entry], Position]:
    """The last `limit` entries that it admits, by their starts, and the record's end."""
    wanted = wanted._replace(since=max(wanted.since, time.time() - KEPT_SECONDS))
    found: list[Entry] = []
    end = Position()
    with _reading(location):
        for segment in reversed(_segments(location)):
            data = _whole_lines(location, segment)
            end = max(end, Position(segment, len(data)))
            for line in _lines_with(data, wanted.text):
                if len(found) == limit:
                    break
                if (entry := _parse(line)) and wanted.admits(entry):
                    found.append(entry)
            if len(found) == limit or segment + 1 < wanted.since:  # the others are older
                break
    return sorted(found, key=lambda entry: entry["at"]), end


def entries_after(location: Location, position: Position) -> tuple[list[Entry], Position]:
    """In the order in which the calls ended, and the record's end."""
    entries: list[Entry] = []
    with _reading(location):
        for segment in _segments(location):
            if segment >= position.segment:
                offset = position.offset if segment == position.segment else 0
                data = _whole_lines(location, segment, offset)
                entries += filter(None, map(_parse, data.split(b"\n")))
                position = Position(segment, offset + len(data))
    return entries, position


def read_summary(location: Location) -> Summary:
    """If the saved one is missing or damaged, this begins again with the calls that are kept."""
    summary, position = Summary(), Position()
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
        with open(os.path.join(location.calls, _SUMMARY), "rb") as file:
            saved = json.load(file)
        summary, position = Summary.from_json(saved), Position(*map(int, saved["position"]))
    with contextlib.suppress(SupervisorError):  # neither `status` nor a start may fail for this
        for entry in entries_after(location, position)[0]:
            summary.add(entry)
    return summary


class RecordWriter:
    """Only the runtime has one. Its methods block, and raise `OSError`."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._end: Position | None = None
        self._next_pruning = 0.0

    def append(self, lines: bytes) -> None:
        end, self._end = self._end, None  # after a failure, the next write looks again
        if end is None:
            end, is_cut_short = self._find_end()
            lines = b"\n" * is_cut_short + lines
        if end.offset + len(lines) > SEGMENT_BYTES or time.time() - end.segment > _SEGMENT_SECONDS:
            end = Position(max(int(time.time()), end.segment + 1), 0)
            self._prune(room_for=1)
        with open(_path(self._location, end.segment), "ab", opener=_private) as file:
            file.write(lines)
        self._end = Position(end.segment, end.offset + len(lines))

    def _find_end(self) -> tuple[Position, bool]:
        with contextlib.suppress(FileExistsError):
            os.mkdir(self._location.calls, 0o700)  # not its parent, which may have been moved away
        if not (segments := _segments(self._location)):
            return Position(), False
        with open(_path(self._location, segments[-1]), "rb") as file:
            size = file.seek(0, os.SEEK_END)
            last_byte = os.pread(file.fileno(), 1, max(size - 1, 0))
        return Position(segments[-1], size), last_byte not in (b"", b"\n")

    def save_summary(self, summary: dict[str, Any]) -> None:
        """It must cover exactly the lines that have been appended."""
        end = self._end or self._find_end()[0]
        path = os.path.join(self._location.calls, _SUMMARY)
        with open(f"{path}.new", "w", opener=_private) as file:
            file.write(json.dumps(summary | {"position": end}))
        os.replace(f"{path}.new", path)

    def prune_if_due(self) -> None:
        if time.monotonic() >= self._next_pruning:
            self._next_pruning = time.monotonic() + PRUNE_SECONDS
            self._prune(room_for=0)

    def _prune(self, room_for: int) -> None:
        segments = _segments(self._location)
        excess = len(segments) + room_for - SEGMENTS
        for at, segment in enumerate(segments):
            path = _path(self._location, segment)
            if at < excess or os.path.getmtime(path) < time.time() - KEPT_SECONDS:
                os.unlink(path)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
