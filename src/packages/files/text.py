"""Keeps a file's encoding and line ends while its text changes.

A caller knows the text as `repo_context.read` shows it: decoded, with no byte order mark, and with
LF for CRLF. Matches are found in that form, and then replaced in the text that the file has.
"""

import bisect
import codecs
import functools
import re
from collections.abc import Sequence

from supervisor.errors import SupervisorError

from ._shared.limits import MIB
from .diffs import Difference, differences

MOST_BYTES = 8 * MIB  # in a file, before or after a change

Span = tuple[int, int]

# UTF-32's mark begins with UTF-16's, so it is tried first.
_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
    b"": "utf-8",
}
_SURROGATE = re.compile("[\ud800-\udfff]")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def check_size(what: str, size: int) -> None:
    if size > MOST_BYTES:
        message = f"{what} is larger than {MOST_BYTES // MIB} MiB, the limit for write and edit."
        raise SupervisorError("TOO_LARGE", message)


def check_text(name: str, value: str) -> None:
    check_size(name, len(value))
    if "\0" in value or _SURROGATE.search(value):
        message = f"{name} has a NUL or half of a surrogate pair. Only text can be written."
        raise SupervisorError("INVALID_ARGUMENT", message)


class Text:
    """`raw` has the file's own line ends, and `shown` has LF in their place."""

    def __init__(self, data: bytes) -> None:
        self._mark = next(mark for mark in _ENCODINGS if data.startswith(mark))
        self.encoding = _ENCODINGS[self._mark]
        # A byte that is not UTF-8 becomes a surrogate, and is the same byte again when written.
        self._errors = "surrogateescape" if self.encoding == "utf-8" else "strict"
        try:
            self.raw = data[len(self._mark) :].decode(self.encoding, self._errors)
        except UnicodeDecodeError as error:
            message = f"The file begins as {self.encoding}, but is damaged: {error.reason}."
            raise SupervisorError("INVALID_ARGUMENT", message) from None
        if "\0" in self.raw:
            message = "The file has a NUL, so it is binary, or UTF-16 without a byte order mark."
            raise SupervisorError("INVALID_ARGUMENT", f"{message} Only text can be changed.")
        self._has_only_cr = "\r" in self.raw and "\n" not in self.raw
        self.shown = self.with_lf(self.raw)
        # All the matches of one edit differ from the new text in the same way.
        self._compare = functools.cache(_line_differences)

    def with_lf(self, text: str) -> str:
        text = text.replace("\r\n", "\n")
        return text.replace("\r", "\n") if self._has_only_cr else text

    def line_at(self, offset: int) -> int:
        return self.shown.count("\n", 0, offset) + 1

    def first_line_not_utf8(self) -> int | None:
        found = _SURROGATE.search(self.shown)
        return self.line_at(found.start()) if found else None

    def encode(self, raw: str) -> bytes:
        return self._mark + raw.encode(self.encoding, self._errors)

    def as_utf8(self, raw: str) -> bytes:
        return self.encode(raw) if self.encoding == "utf-8" else raw.encode()

    def replaced(self, spans: Sequence[Span], new: str) -> str:
        """`raw`, with `new` in place of these spans of `shown`, which are in order."""
        if self._mark and spans[0][0] == 0:
            new = new.removeprefix("\ufeff")  # or the file would have two marks
        if not new.isascii() and (line := self.first_line_not_utf8()):
            message = (
                f"Line {line} of the file is not UTF-8, and its encoding is not guessed. So the "
                "new text must be ASCII. Or convert the file first, as with iconv."
            )
            raise SupervisorError("INVALID_ARGUMENT", message)
        check_size("The new file", len(self.shown) + sum(len(new) - (b - a) for a, b in spans))
        # Where `shown` has an LF that stands for two characters.
        crlfs = [end.start() - n for n, end in enumerate(re.finditer("\r\n", self.raw))]
        fitted = functools.cache(functools.partial(self._fit_line_ends, new))
        pieces: list[str] = []
        done, line_end, last_line_end = 0, -1, self.raw.rfind("\n")
        for span in spans:
            start, end = (offset + bisect.bisect_left(crlfs, offset) for offset in span)
            if line_end < start:  # or a long line would be searched again for each match
                line_end = self.raw.find("\n", start) if start <= last_line_end else len(self.raw)
            is_crlf = self.raw.endswith("\r", 0, max(0, min(line_end, last_line_end)))
            pieces += self.raw[done:start], fitted(self.raw[start:end], is_crlf)
            done = end
        return "".join([*pieces, self.raw[done:]])

    def _fit_line_ends(self, new: str, old: str, is_crlf: bool) -> str:
        """`new` with the line ends of `old`, whose first line does or does not end in CRLF."""
        if "\n" not in self.shown:  # the file has no line ends to keep
            return new
        new = self.with_lf(new)
        if 0 < old.count("\r\n") < old.count("\n"):
            return _fit_mixed_line_ends(new, old, self._compare(self.with_lf(old), new))
        return new.replace("\n", "\r" if self._has_only_cr else "\r\n" if is_crlf else "\n")


def _line_differences(old: str, new: str) -> list[Difference]:
    return list(differences(_LINE.findall(old), _LINE.findall(new)))


def _fit_mixed_line_ends(new: str, old: str, changes: list[Difference]) -> str:
    """A line that stays keeps its end, and any other takes that of the line that was there."""
    raw_lines, new_lines = _LINE.findall(old), _LINE.findall(new)
    ends = re.findall("\r?\n", old)
    lines, done = [], 0
    for gone, added in changes:
        lines += raw_lines[done : gone.start]
        last = min(max(gone.start, gone.stop - 1), len(ends) - 1)
        for model, index in enumerate(added, gone.start):
            lines.append(new_lines[index].replace("\n", ends[min(model, last)]))
        done = gone.stop
    return "".join([*lines, *raw_lines[done:]])
