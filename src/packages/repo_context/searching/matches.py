"""Collects the lines that an engine has found, and turns them into the records of the result."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field

from supervisor.sdk import PartBuilder

from ..commands import copy_notes
from ..files import MOST_TEXT_BYTES
from ..results import Match
from .request import Search

_LINE_BYTES = 2000

Place = tuple[bytes, int]  # a path and a line number


@dataclass
class Found:
    """The text of the matching lines and their context, and where each line first matches."""

    lines: dict[Place, bytes] = field(default_factory=dict)
    spans: dict[Place, tuple[int, int]] = field(default_factory=dict)


def note_losses(search: Search, step: PartBuilder, found: Found, read: Iterable[Place]) -> None:
    """Notes what one run of an engine lost, unless its output was cut after the last line shown."""
    if step.state == "host_limited" and len(found.spans) > search.max_matches:
        path, number = max(heapq.nsmallest(search.max_matches, found.spans), default=(b"", 0))
        if any(place >= (path, number + search.context_lines) for place in read):
            return
    copy_notes(step, search.part)


def build_matches(search: Search, found: Found) -> list[Match]:
    part = search.part
    matches = []
    room = MOST_TEXT_BYTES
    for path, number in part.clip(sorted(found.spans), search.max_matches, "max_matches"):
        start, end = found.spans[path, number]
        around = range(number - search.context_lines, number + search.context_lines + 1)
        numbers = [n for n in around if (path, n) in found.lines]
        lines = [found.lines[path, n].removesuffix(b"\r") for n in numbers]
        own = numbers.index(number)
        line = lines[own]
        start, end = min(start, len(line)), min(end, len(line))
        clipped = any(len(text) > _LINE_BYTES for text in lines)
        text_start = 0
        if end > _LINE_BYTES:
            text_start = max(0, start - _LINE_BYTES // 10)
            while text_start < start and line[text_start] & 0xC0 == 0x80:  # inside a character
                text_start += 1
            lines[own] = line[text_start:]
        if clipped:
            part.note("clipped", f"Of a line, at most {_LINE_BYTES} bytes are shown.")
            lines = [PartBuilder().clip_text(text, _LINE_BYTES, "a line") for text in lines]
        room -= len(path) + len(lines) + sum(map(len, lines))
        if room < 0:
            part.note("clipped", "The matches hold more than 2 MiB of text. Ask for less.")
            break
        (name, *texts), lossy = part.decode(path, *lines)
        before, text, after = texts[:own], texts[own], texts[own + 1 :]
        matches.append(
            Match(name, number, text, start, end, text_start, before, after, clipped, lossy)
        )
    return matches
