"""The record of calls: a line of JSON for each call that has ended, in numbered segment files.

It is apart from the database, because it is written far more often and may lose its newest lines.
Nothing here is synced. Readers skip a line that a crash has cut short, or that is garbled.

The record is bounded by deleting whole segments, the oldest first. A `Summary` of all calls so far
is saved now and then, with the position that it has reached. A reader adds the lines after that.
"""

import contextlib
import json
import os
import re
import time
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from supervisor._common import codes
from supervisor._common.location import Location
from supervisor._store.call_summary import KEPT_SECONDS, Entry, Summary
from supervisor.errors import SupervisorError

SEGMENT_BYTES = 2 * 1024 * 1024
SEGMENTS = 8
# An entry is deleted with its segment, so a segment must not span too long a time.
_SEGMENT_SECONDS = 24 * 60 * 60
_SEGMENT_NAME = re.compile(r"([1-9][0-9]{0,11})\.jsonl")
_SUMMARY = "summary.json"
# No number in an entry comes near this. As a time, it is within the years that can be shown.
_HUGE = 1e11
_decode = json.JSONDecoder(parse_constant=int).decode  # which refuses NaN and Infinity


class Position(NamedTuple):
    """A place in the record. A segment's number is the time at which it was begun, in seconds."""

    segment: int = 0
    offset: int = 0


def _path(location: Location, segment: int) -> str:
    return os.path.join(location.calls, f"{segment}.jsonl")


def _segments(location: Location) -> list[int]:
    try:
        names = os.listdir(location.calls)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(int(found[1]) for found in map(_SEGMENT_NAME.fullmatch, names) if found)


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
    """`None` unless every reader can use the entry, and can print it."""
    try:
        entry: Entry = _decode(line.decode())
        if b"\\u" in line:
            json.dumps(entry, ensure_ascii=False).encode()  # which refuses a lone surrogate
        return entry if _is_entry(entry) else None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None


def _is_entry(entry: Entry) -> bool:
    """It may also raise, for a member that is missing or has another type."""
    trial = entry.get("trial", (0, 0, 0, 0, 0))
    counts = (*trial, entry.get("leftovers", 0), entry.get("commands_left_out", 0))
    return (
        type(entry["id"]) is type(entry["tool"]) is type(entry["caller"]) is str
        and type(entry.get("counts_as", "")) is str
        and isinstance(entry["digest"], str | None)
        and isinstance(entry["error"], str | None)
        and ("node" not in entry or isinstance(entry["node"], str | None))
        and 0 <= entry["at"] < _HUGE
        and 0 <= entry["duration"] < _HUGE
        and type(entry["commands"]) is list
        and all(map(_is_command, entry["commands"]))
        and len(trial) == 5
        and all(
            type(n) is int and 0 <= n < _HUGE for n in (*counts, *entry.get("tally", {}).values())
        )
    )


def _is_command(command: dict[str, Any]) -> bool:
    return (
        type(command["program"]) is str
        and isinstance(command["ended"], str | None)
        and isinstance(command["code"], int | None)
        and (command["duration"] is None or 0 <= command["duration"] < _HUGE)
    )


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


def entry_with_id(location: Location, call_id: str) -> Entry | None:
    text = b'"id":' + json.dumps(call_id).encode()
    with _reading(location):
        for segment in reversed(_segments(location)):
            for line in _lines_with(_whole_lines(location, segment), text):
                if (entry := _parse(line)) and entry["id"] == call_id:
                    return entry if entry["at"] >= time.time() - KEPT_SECONDS else None
    return None


def entries_by_segment(
    location: Location, offsets: Mapping[int, int]
) -> Iterator[tuple[Position, Iterator[Entry]]]:
    """For each segment that is still kept: its end, and its entries after its given offset."""
    with _reading(location):
        for segment in _segments(location):
            offset = offsets.get(segment, 0)
            data = _whole_lines(location, segment, offset)
            entries = filter(None, map(_parse, data.split(b"\n")))
            yield Position(segment, offset + len(data)), entries


def _sealed(summary: bytes, end: Position) -> bytes:
    """The runtime counts on from a saved summary, so it must notice any damage to one."""
    body = b'"position":[%d,%d],"summary":%b}' % (*end, summary)
    return b'{"crc32":%d,%b' % (zlib.crc32(body), body)


def saved_summary(location: Location) -> tuple[Summary, Position]:
    """An empty one, at the record's start, if the file is missing or damaged."""
    with contextlib.suppress(OSError), open(os.path.join(location.calls, _SUMMARY), "rb") as file:
        data = file.read()
        seal, _, body = data.partition(b",")
        if seal == b'{"crc32":%d' % zlib.crc32(body):
            saved = json.loads(data)
            return Summary.from_json(saved["summary"]), Position(*saved["position"])
    return Summary(), Position()


def read_summary(location: Location) -> Summary:
    summary, position = saved_summary(location)
    with contextlib.suppress(SupervisorError):  # neither `status` nor a start may fail for this
        for entry in entries_after(location, position)[0]:
            summary.add(entry)
    return summary


class RecordWriter:
    """Only the runtime has one. Its methods block, and raise `OSError`."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._end: Position | None = None

    def append(self, lines: bytes) -> None:
        end, self._end = self._end, None  # after a failure, the next write looks again
        if end is None or not os.path.exists(_path(self._location, end.segment)):
            end, is_cut_short = self._find_end()
            lines = b"\n" * is_cut_short + lines
        if end.offset + len(lines) > SEGMENT_BYTES or time.time() - end.segment > _SEGMENT_SECONDS:
            end = Position(max(int(time.time()), end.segment + 1), 0)
            self.prune(room_for=1)
        with open(_path(self._location, end.segment), "ab", opener=_private) as file:
            file.write(lines)
            offset = file.tell()
        self._end = Position(end.segment, offset)

    def _find_end(self) -> tuple[Position, bool]:
        with contextlib.suppress(FileExistsError):
            os.mkdir(self._location.calls, 0o700)  # not its parent, which may have been moved away
        if not (segments := _segments(self._location)):
            return Position(), False
        with open(_path(self._location, segments[-1]), "rb") as file:
            size = file.seek(0, os.SEEK_END)
            last_byte = os.pread(file.fileno(), 1, max(size - 1, 0))
        return Position(segments[-1], size), last_byte not in (b"", b"\n")

    def save_summary(self, summary: bytes) -> None:
        """Its JSON, which must cover every line that has been appended, and no later one."""
        end = self._find_end()[0]
        path = os.path.join(self._location.calls, _SUMMARY)
        with open(f"{path}.new", "wb", opener=_private) as file:
            file.write(_sealed(summary, end))
        os.replace(f"{path}.new", path)

    def prune(self, room_for: int = 0) -> None:
        segments = _segments(self._location)
        excess = len(segments) + room_for - SEGMENTS
        for at, segment in enumerate(segments):
            path = _path(self._location, segment)
            if at < excess or os.path.getmtime(path) < time.time() - KEPT_SECONDS:
                os.unlink(path)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
