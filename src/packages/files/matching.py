"""Finds the text that an edit replaces, or explains why there is no single such place."""

import bisect
import itertools
import unicodedata
from collections.abc import Iterator

from supervisor.errors import SupervisorError

from ._shared.limits import MOST_RECORDS
from .text import Text

_MATCHES_SHOWN = 20
_LEAST_NEAR_MATCH = 6  # characters; a shorter part of a line is likely to match by chance
_MOST_NORMALIZED = 10_000  # characters; a long run of accents takes quadratic time
_CHARACTERS_SHOWN = 80  # on each side of a difference


def replace_matches(text: Text, *, old: str, new: str, replace_all: bool) -> tuple[str, int]:
    """The file's new text, and the number of replacements."""
    old = text.with_lf(old)
    if replace_all:
        starts = list(itertools.islice(_find(text.shown, old, len(old)), MOST_RECORDS + 1))
    else:  # matches that overlap are just as ambiguous as others
        starts = list(itertools.islice(_find(text.shown, old, 1), _MATCHES_SHOWN + 1))
    if not starts:
        raise SupervisorError("INVALID_ARGUMENT", f"old is not in the file. {_hint(text, old)}")
    if len(starts) > MOST_RECORDS:
        message = f"old occurs more than {MOST_RECORDS} times, the limit for one edit."
        raise SupervisorError("TOO_LARGE", message)
    if len(starts) > 1 and not replace_all:
        count = len(starts) if len(starts) <= _MATCHES_SHOWN else f"more than {_MATCHES_SHOWN}"
        lines = ", ".join(str(text.line_at(start)) for start in starts[:_MATCHES_SHOWN])
        message = (
            f"old occurs {count} times, at lines {lines}. Add neighbouring text to old and new "
            "until it occurs once, or set replace_all."
        )
        raise SupervisorError("INVALID_ARGUMENT", message)
    return text.replaced([(start, start + len(old)) for start in starts], new), len(starts)


def _find(text: str, old: str, step: int) -> Iterator[int]:
    start = text.find(old)
    while start >= 0:
        yield start
        start = text.find(old, start + step)


def _hint(text: Text, old: str) -> str:
    if not text.shown:
        return "The file is empty, so use write."
    if not old.isascii() and (line := text.first_line_not_utf8()):
        return (
            f"Line {line} is not UTF-8, and such bytes match nothing. Edit the ASCII around them."
        )
    for form in ("NFC", "NFD") if len(old) <= _MOST_NORMALIZED else ():
        if (start := text.shown.find(unicodedata.normalize(form, old))) >= 0:
            return f"Line {text.line_at(start)} has it with accents in Unicode's form {form}."
    # The longest start of `old` that the file has, apart from the first line's indentation.
    body = old.lstrip()
    length = bisect.bisect(range(1, len(body) + 1), False, key=lambda n: body[:n] not in text.shown)
    if not body or length < min(len(body.partition("\n")[0]), _LEAST_NEAR_MATCH):
        return "Read the file again, and copy the text exactly, without line numbers."
    differs = length if length < len(body) else 0
    in_file, in_old = text.shown.find(body[:length]) + differs, len(old) - len(body) + differs
    return (
        f"The nearest match differs at line {text.line_at(in_file)}, where the file has "
        f"{_line_around(text.shown, in_file)!r} and old has {_line_around(old, in_old)!r}."
    )


def _line_around(text: str, offset: int) -> str:
    before = text[max(0, offset - _CHARACTERS_SHOWN) : offset].rpartition("\n")[2]
    after, line_end, _ = text[offset : offset + _CHARACTERS_SHOWN].partition("\n")
    return before + after + line_end
