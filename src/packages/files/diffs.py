"""Compares two lists of lines, and writes a unified diff.

difflib can take hours on a repetitive file, and cannot be interrupted. This is Myers's algorithm
with a budget. When that runs out, all from the first difference to the last counts as replaced,
which is longer to read but still correct.
"""

import io
import itertools
import os
import re
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from supervisor.sdk import Part, PartBuilder

_CONTEXT_LINES = 3
_MOST_STEPS = 1_500_000
_MOST_LINES = 500_000  # from the first difference to the last, for them to be compared one by one

Lines = Sequence[Hashable]


class Difference(NamedTuple):
    """The indexes of some old lines, and of the new lines that take their place."""

    gone: range
    added: range


def differences(old: Lines, new: Lines) -> Iterator[Difference]:
    head = _common_start(old, new)
    tail = _common_start(old[head:][::-1], new[head:][::-1])
    old_end, new_end = len(old) - tail, len(new) - tail
    pairs = []
    if max(old_end, new_end) - head <= _MOST_LINES:
        # Most changed lines are on one side only. Without them, little is left to search.
        shared = set(old[head:old_end]) & set(new[head:new_end])
        xs = [x for x in range(head, old_end) if old[x] in shared]
        ys = [y for y in range(head, new_end) if new[y] in shared]
        found = _common_lines([old[x] for x in xs], [new[y] for y in ys])
        pairs = [(xs[x], ys[y]) for x, y in found]
    next_x = next_y = head
    for x, y in (*pairs, (old_end, new_end)):
        if x > next_x or y > next_y:
            yield Difference(range(next_x, x), range(next_y, y))
        next_x, next_y = x + 1, y + 1


def _common_start(old: Lines, new: Lines) -> int:
    unequal = (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(unequal, min(len(old), len(new)))


class _Run(NamedTuple):
    """Equal lines, from `start` to `end` in the old list, and the run that came before them."""

    start: int
    end: int
    shift: int  # an old index less its new index
    previous: "_Run | None"


def _common_lines(old: Lines, new: Lines) -> list[tuple[int, int]]:
    """The indexes of a longest common subsequence, or none if it takes too long to find."""
    furthest = {1: _Run(0, 0, 1, None)}  # for each shift, with as many edits as so far
    steps = 0
    for edits in range(len(old) + len(new) + 1):
        for shift in range(-edits, edits + 1, 2):
            adds = shift == -edits or (
                shift != edits and furthest[shift - 1].end < furthest[shift + 1].end
            )
            previous = furthest[shift + 1 if adds else shift - 1]
            start = end = previous.end + (not adds)
            while end < len(old) and end - shift < len(new) and old[end] == new[end - shift]:
                end += 1
            furthest[shift] = _Run(start, end, shift, previous)
            if end >= len(old) and end - shift >= len(new):
                return _pairs_up_to(furthest[shift])
            steps += 5 + end - start  # a run costs about as much as five comparisons
            if steps > _MOST_STEPS:
                return []
    return []


def _pairs_up_to(run: _Run | None) -> list[tuple[int, int]]:
    pairs: list[tuple[int, int]] = []
    while run:
        pairs += ((x, x - run.shift) for x in reversed(range(run.start, run.end)))
        run = run.previous
    return pairs[::-1]


def unified_diff(
    path: Path, before: bytes | None, after: bytes, encoding: str, max_bytes: int
) -> Part[str]:
    """Both texts are UTF-8, whatever the file's `encoding`. For a new file, `before` is `None`."""
    part, output = PartBuilder(), bytearray()
    old, new = io.BytesIO(before or b"").readlines(), io.BytesIO(after).readlines()
    if hunks := _hunks(differences(old, new)):
        source = b"/dev/null" if before is None else _label("a", path)
        output += b"--- %s\n+++ %s\n" % (source, _label("b", path))
    for line in itertools.chain.from_iterable(_hunk_lines(hunk, old, new) for hunk in hunks):
        output += line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
        if len(output) > max_bytes:
            break
    (text,), _ = part.decode(part.clip_text(bytes(output), max_bytes, "max_diff_bytes"))
    if text and encoding != "utf-8":
        part.note("lossy", f"The file is {encoding}, so this diff can be read but not applied.")
    return part.build(text)


def _label(side: str, path: Path) -> bytes:
    name = os.fsencode(f"{side}/{path}")
    if not str(path).isprintable() or re.search(rb'["\\]', name):
        return b'"%s"' % re.sub(rb'[^ -~]|["\\]', lambda odd: b"\\%03o" % ord(odd[0]), name)
    return name + b"\t" if b" " in name else name


def _hunks(found: Iterator[Difference]) -> list[list[Difference]]:
    hunks: list[list[Difference]] = []
    for difference in found:
        if not hunks or difference.gone.start - hunks[-1][-1].gone.stop > 2 * _CONTEXT_LINES:
            hunks.append([])
        hunks[-1].append(difference)
    return hunks


def _hunk_lines(hunk: list[Difference], old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    first, last = hunk[0], hunk[-1]
    above = min(_CONTEXT_LINES, first.gone.start)
    below = min(_CONTEXT_LINES, len(old) - last.gone.stop)
    done = first.gone.start - above
    yield b"@@ -%s +%s @@\n" % (
        _extent(done, last.gone.stop + below),
        _extent(first.added.start - above, last.added.stop + below),
    )
    for gone, added in hunk:
        yield from (b" " + line for line in old[done : gone.start])
        yield from (b"-" + old[index] for index in gone)
        yield from (b"+" + new[index] for index in added)
        done = gone.stop
    yield from (b" " + line for line in old[done : done + below])


def _extent(start: int, stop: int) -> bytes:
    """An empty extent is named after the line before it."""
    return b"%d,%d" % (start + (stop > start), stop - start)
