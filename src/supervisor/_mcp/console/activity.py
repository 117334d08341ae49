"""Counts calls and failures over time, for the plot.

Parsing a full record takes about a second, and the page asks every few seconds. So the counts are
kept by the minute, and each request reads only the lines that are new. They are kept apart for
each segment of the record, so that they go when the segment is deleted.
"""

import time
from collections import Counter
from dataclasses import dataclass, field

from supervisor._common.documents import Document
from supervisor._common.location import Location
from supervisor._store import call_record

# For each span that the plot can show: the minutes in a bar, and the number of bars.
SPANS = {"1h": (1, 60), "6h": (5, 72), "24h": (20, 72), "7d": (120, 84)}


@dataclass
class _Segment:
    offset: int = 0
    # By the minute in which they began, their package, and whether they failed.
    calls: Counter[tuple[int, str, bool]] = field(default_factory=Counter)


class Activity:
    """Its methods block, and only one thread at a time may use it."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._segments: dict[int, _Segment] = {}

    def plot(self, span: str, package: str | None) -> Document:
        """Times are in seconds since the epoch. Before `kept_since`, calls may be missing."""
        self._catch_up()
        minutes, bars = SPANS[span]
        first = int(time.time() / 60) // minutes - bars + 1
        calls, failures = [0] * bars, [0] * bars
        for segment in self._segments.values():
            for (minute, name, failed), count in segment.calls.items():
                bar = minute // minutes - first
                if 0 <= bar < bars and package in (None, name):
                    calls[bar] += count
                    failures[bar] += count * failed
        return {
            "start": first * minutes * 60,
            "step": minutes * 60,
            "calls": calls,
            "failures": failures,
            "kept_since": min(self._segments, default=None),
        }

    def _catch_up(self) -> None:
        offsets = {number: segment.offset for number, segment in self._segments.items()}
        kept = {}
        for end, entries in call_record.entries_by_segment(self._location, offsets):
            segment = kept[end.segment] = self._segments.get(end.segment, _Segment())
            segment.calls.update(
                (int(each["at"] / 60), each["tool"].partition(".")[0], each["error"] is not None)
                for each in entries
            )
            segment.offset = end.offset
        self._segments = kept
