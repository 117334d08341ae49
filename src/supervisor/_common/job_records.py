"""The files that keep a named job's output and its end. Everything here blocks.

The runtime writes them, and workers read them. A job's record is `jobs/PACKAGE/NUMBER/`, so its
name is never part of a path, and two generations can use one name at the same time. It holds:

    job.json   the `Facts`, replaced whole at the job's start and at its end
    lock       locked for as long as a runtime is writing the record
    OFFSET     a segment of the output, named by its offset in the whole

The first segment is the head, and stays. The others are deleted once they are older than the tail.
Nothing is synced, so a reader takes whatever it finds, and skips a record that it cannot parse.
"""

import contextlib
import fcntl
import json
import os
import shutil
import time
from pathlib import Path
from typing import Any, NamedTuple

SEGMENT_BYTES = 128 * 1024
TAIL_BYTES = 1024 * 1024
RECORDS_KEPT = 64  # of each package, besides those that are being written
KEPT_BY_GC_SECONDS = 7 * 24 * 60 * 60
# Any other error may pass, so it must not make a record look garbled or abandoned.
_ABSENT = (FileNotFoundError, NotADirectoryError, PermissionError)


class End(NamedTuple):
    output_bytes: int
    result: dict[str, Any] | None  # the fields of an `ExecResult`, unless it may still be alive
    note: str | None


class Facts(NamedTuple):
    name: str
    label: str
    caller: str | None
    pid: int
    started_at: str
    text: bool
    end: End | None = None


class Segment(NamedTuple):
    start: int
    end: int
    path: Path


class RecordWriter:
    """Each method may raise `OSError`, and can then be tried again. Use one writer at a time."""

    def __init__(self, jobs: str, package: str) -> None:
        self.saved_bytes = 0  # the offset up to which the output has been written or skipped
        self._parent = Path(jobs, package)
        self._folder: Path | None = None
        self._lock: int | None = None
        self._facts: Facts | None = None
        self._segment = 0  # the offset of the one that was written last

    def write_facts(self, facts: Facts) -> None:
        if facts == self._facts:
            return
        folder = self._folder = self._folder or self._make_folder(facts.name)
        if self._lock is None:
            self._lock = _open_private(folder / "lock", os.O_WRONLY | os.O_CREAT)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        with open(folder / "job.new", "w", opener=_open_private) as file:
            json.dump(facts._asdict() | {"end": facts.end and facts.end._asdict()}, file)
        os.replace(folder / "job.new", folder / "job.json")
        self._facts = facts

    def _make_folder(self, name: str) -> Path:
        for parent in (self._parent.parent, self._parent):
            parent.mkdir(0o700, exist_ok=True)  # but never a state folder that was deleted
        earlier = numbered_in(self._parent)
        _make_room(earlier, name)
        folder = self._parent / str(int(earlier[-1].name) + 1 if earlier else 1)
        folder.mkdir(0o700)
        return folder

    def write_output(self, offset: int, data: bytes) -> None:
        """After `write_facts`. It skips what has been written already."""
        assert self._folder
        end = offset + len(data)
        if end <= self.saved_bytes:
            return
        for segment in segments_in(self._folder):
            is_before_tail = segment.start > 0 and segment.end <= end - TAIL_BYTES
            if is_before_tail or segment.start == segment.end:  # a full disk leaves empty ones
                segment.path.unlink()
        while (at := max(offset, self.saved_bytes)) < end:
            if at > self.saved_bytes or at % SEGMENT_BYTES == 0:
                self._segment = self.saved_bytes = at
            piece = data[at - offset :][: SEGMENT_BYTES - at % SEGMENT_BYTES]
            fd = _open_private(self._folder / str(self._segment), os.O_WRONLY | os.O_CREAT)
            try:
                self.saved_bytes += os.pwrite(fd, piece, at - self._segment)
            finally:
                os.close(fd)

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)


def _open_private(path: str | Path, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _make_room(folders: list[Path], name: str) -> None:
    """For a new job of this name. Its predecessor goes first, and then the oldest of the rest."""
    kept = 1
    for folder in reversed(folders):
        if not is_being_written(folder):
            facts = read_facts(folder)
            if facts and facts.name != name and kept < RECORDS_KEPT:
                kept += 1
            else:
                shutil.rmtree(folder, ignore_errors=True)


def collect(jobs: str, *, dry_run: bool) -> list[str]:
    """Delete the records of jobs that ended long ago. Returns their paths in the state folder."""
    old, removed = time.time() - KEPT_BY_GC_SECONDS, []
    for folder in (each for package in _entries(Path(jobs)) for each in numbered_in(package)):
        with contextlib.suppress(OSError):  # a job's start has just deleted it
            if folder.stat().st_mtime < old and not is_being_written(folder):
                if not dry_run:
                    shutil.rmtree(folder)
                removed.append(str(folder.relative_to(Path(jobs).parent)))
    return removed


def read_facts(folder: Path) -> Facts | None:
    try:
        stored = json.loads((folder / "job.json").read_bytes())
        # A later release may store fields that this one does not know.
        facts = Facts(*(stored[name] for name in Facts._fields))
        end = stored["end"]
        return facts._replace(end=end and End(*(end[name] for name in End._fields)))
    except (*_ABSENT, ValueError, KeyError, TypeError):
        return None


def is_being_written(folder: Path) -> bool:
    try:
        with open(folder / "lock", "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except _ABSENT:
        pass
    return False


def segments_in(folder: Path) -> list[Segment]:
    segments = []
    for path in numbered_in(folder):
        with contextlib.suppress(FileNotFoundError):  # its writer has just deleted it
            segments.append(Segment(int(path.name), int(path.name) + path.stat().st_size, path))
    return segments


def numbered_in(folder: Path) -> list[Path]:
    """The records of a package, or the segments of a record, oldest first."""
    paths = (path for path in _entries(folder) if path.name.isdecimal())
    return sorted(paths, key=lambda path: int(path.name))


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except _ABSENT:
        return []
