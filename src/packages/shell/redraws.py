"""Leaves out the earlier drawings of a line that is redrawn, as a progress bar is.

A line is redrawn after a carriage return. But text from a CRLF file often has one inside a line
too, and showing a drawing too many is better than losing text. So a single carriage return is not
enough to call a line redrawn.
"""

import re

# An escape code: a control sequence, a title or link, or a short one. Its end may be yet to come.
_ESCAPE = rb"(?:\x1b(?:\[[0-?]*+[ -/]*+[@-~]?|\][^\a\x1b\r\n]*+\a?|[ -/]*+[0-~]?))"
_REDRAW = rb"\r(?=%b*+[^\r\n])" % _ESCAPE
_ERASING_REDRAW = rb"(?:%b\x1b\[[02]?K|\x1b\[2K%b)" % (_REDRAW, _REDRAW)
# Values from CRLF files with separators between them, as from `paste` or `echo $(cat file)`. A
# bar that pads its number has the same padding in its first drawing, or else has a percent sign.
_JOINED_VALUES = _ESCAPE + rb"""*+\S[^\r\n]*+\r(?:[ \t]++\S|[,;:)\]}"'])(?![^\r\n]*%)"""
# A line that is redrawn twice, or erased and redrawn, up to the start of its last drawing.
_OVERDRAWN = re.compile(
    rb"^(?!%b)(?=(?:.*?%b){2}|.*?%b).*%b" % (_JOINED_VALUES, _REDRAW, _ERASING_REDRAW, _REDRAW),
    re.MULTILINE,
)
_EARLIER_DRAWINGS = b"\r.\r"  # before a drawing, this makes _OVERDRAWN match and is itself left out
_LONGEST_DRAWING = 64 * 1024


def _last_drawings(data: bytes | bytearray) -> bytes:
    # The search is much slower than these checks, and most output has no redraws.
    if b"\r" not in data or data.count(b"\r") == data.count(b"\r\n"):
        return bytes(data)
    return _OVERDRAWN.sub(b"", data)


class RedrawFilter:
    """Leaves only the last drawing of each line, however the stream is cut into pieces."""

    def __init__(self) -> None:
        self._line = bytearray()  # unfinished, so a redraw may yet replace it
        self._line_is_plain = False  # too long to be a drawing, so it is not held back

    def feed(self, data: bytes) -> bytes:
        """Take the next piece, and return the output that can no longer change."""
        settled = b""
        if end := data.rfind(b"\n") + 1:
            start = data.find(b"\n") if self._line_is_plain else 0
            lines = b"".join([self._line, memoryview(data)[start:end]])
            settled = data[:start] + _last_drawings(lines)
            self._line, self._line_is_plain = bytearray(), False
        if self._line_is_plain:
            return data
        self._line += data[end:]
        if len(self._line) > 2 * _LONGEST_DRAWING:
            drawing = self.unsettled()
            if len(drawing) > _LONGEST_DRAWING:
                self._line, self._line_is_plain = bytearray(), True
                return settled + drawing
            self._line = bytearray(_EARLIER_DRAWINGS + drawing)
        return settled

    def unsettled(self) -> bytes:
        """The unfinished last line, as it is drawn now."""
        return _last_drawings(self._line)


def note_on_redraws(count: int) -> str:
    return (
        f"Lines that were redrawn with a carriage return are shown as last drawn, without {count} "
        "earlier bytes. To see those, pipe the command through `tr '\\r' '\\n'`."
    )
