"""The jobs of other generations, as a worker reads them from their records."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from supervisor._common import checks, job_records
from supervisor._common.job_records import Facts
from supervisor._engine import CHUNK_BYTES, JobOutput, decode_replacing, split_end, split_start
from supervisor._result import ExecResult, result_from_fields

_LONGEST_CHARACTER = 4
_END_UNKNOWN = (
    "How it ended is not known, and its last output may be missing: its runtime was killed, or "
    "could not write to the state folder."
)
_OUTPUT_LOST = "Its last output is missing, because it could not be written to the state folder."


class PastJob:
    """What the state folder has of a job of another generation. Get one from `ctx.past_jobs`.

    Attributes:
        label (str): The `label` that it was started with.
        caller (str | None): The `ctx.caller` of the call that started it.
        pid (int): The process id that its program had.
        started_at (str): When it was started, in RFC 3339 and UTC.
        running (bool | None): Whether it still runs, in a generation that lives beside this one.
            It is `None` if its end was not recorded, or if one of its processes may be alive.
        result (ExecResult | None): How it ended, if that is known. It has none of the output, and
            only the program in `argv`.
        notes (tuple[str, ...]): Sentences that say why the runtime stopped it, and what is missing
            from the record.
    """

    def __init__(self, folder: Path, facts: Facts, *, is_being_written: bool) -> None:
        self._folder = folder
        self._facts = facts
        self.label = facts.label
        self.caller = facts.caller
        self.pid = facts.pid
        self.started_at = facts.started_at
        self.running: bool | None = None
        self.result: ExecResult[Any] | None = None
        self.notes: tuple[str, ...] = ()
        if end := facts.end:
            if end.result:
                self.running, self.result = False, result_from_fields(end.result)
            is_cut_short = _saved_bytes(job_records.segments_in(folder)) < end.output_bytes
            self.notes = tuple(filter(None, (end.note, _OUTPUT_LOST * is_cut_short)))
        elif is_being_written:
            self.running = True
        else:
            self.notes = (_END_UNKNOWN,)

    def read_from(self, cursor: int = 0, *, max_bytes: int = CHUNK_BYTES) -> JobOutput[Any]:
        """Read its output from the disk, with the cursors that `Job.read_from` gave.

        The first 128 KiB and the last 1 MiB are kept. A piece ends where the first part does, and
        the next has the gap in `dropped`. Bytes that are not text become U+FFFD.

        Args:
            cursor: Where to start, in bytes from the start of the output.
            max_bytes: The most to return. It is raised to 4 if it is less, to fit any character.

        Returns:
            The next piece of output. It never waits for more.

        Raises:
            SupervisorError: `INVALID_ARGUMENT` if `cursor` is past the known end of the output.
        """
        cursor = checks.count("cursor", cursor)
        limit = max(checks.count("max_bytes", max_bytes, 1), _LONGEST_CHARACTER)
        segments, end = job_records.segments_in(self._folder), self._facts.end
        # With no end on record, the reader may have seen more of the live job than was saved.
        size = end.output_bytes if end else max(_saved_bytes(segments), cursor)
        if cursor > size:
            raise checks.invalid(f"The cursor {cursor} is past the output's end, {size}.")
        start, raw = size if end else cursor, b""
        for at, data in _stretches(segments, cursor, size, limit + _LONGEST_CHARACTER):
            skipped = split_start(data) if self._facts.text and at > cursor else 0
            at, data = at + skipped, data[skipped:][:limit]
            if self._facts.text and not (end and at + len(data) == size):
                data = data[: len(data) - split_end(data)]
            if data:
                start, raw = at, data
                break
        shown, invalid = decode_replacing(raw, whole=True) if self._facts.text else (raw, False)
        after = start + len(raw)
        output: Any = shown
        return JobOutput(output, after, start - cursor, not self.running and after == size, invalid)


def _saved_bytes(segments: list[job_records.Segment]) -> int:
    return segments[-1].end if segments else 0


def _stretches(
    segments: list[job_records.Segment], cursor: int, size: int, limit: int
) -> Iterator[tuple[int, bytes]]:
    """The offset and the first `limit` bytes of each unbroken stretch from `cursor` to `size`."""
    start, data = cursor, b""
    for segment in segments:
        at = max(segment.start, cursor)
        if at >= min(segment.end, size):
            continue
        if at != start + len(data):
            yield start, data
            start, data = at, b""
        # If it has been deleted since it was listed, it is part of the gap.
        with contextlib.suppress(FileNotFoundError), segment.path.open("rb") as file:
            file.seek(at - segment.start)
            data += file.read(min(limit - len(data), size - at))
    yield start, data


def read_past_jobs(parent: Path) -> dict[str, PastJob]:
    """The latest job of each name, oldest first."""
    jobs: dict[str, PastJob] = {}
    for folder in job_records.numbered_in(parent):
        # The lock is taken before the facts appear, and is let go after the end has been added.
        if not (folder / "job.json").exists():
            continue
        is_being_written = job_records.is_being_written(folder)
        if facts := job_records.read_facts(folder):
            jobs.pop(facts.name, None)
            with contextlib.suppress(KeyError, TypeError):  # its result is garbled
                jobs[facts.name] = PastJob(folder, facts, is_being_written=is_being_written)
    return jobs
