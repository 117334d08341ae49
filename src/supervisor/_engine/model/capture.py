"""Keeps a command's output within its byte limit, and decodes it without splitting characters."""

import codecs
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from supervisor._engine.model.recoding import Recoder

STDOUT, STDERR = 0, 1

_CONTINUATIONS = bytes(range(0x80, 0xC0))
_BAD_BYTE = re.compile("[\udc80-\udcff]")


class Capture:
    """Keeps the first `limit` bytes of two streams together, and counts the rest.

    With a `sink`, those bytes are handed to it instead. Of the rest, each stream's last
    `tail_bytes` are kept. With an `encoding`, what is kept is converted to UTF-8.
    """

    _recoders: "tuple[Recoder, ...]" = ()

    def __init__(
        self,
        limit: int,
        sink: Callable[[int, bytes], None] | None = None,
        tail_bytes: int = 0,
        encoding: str | None = None,
    ) -> None:
        self._room = limit
        self._sink = sink
        self._tail_bytes = tail_bytes
        self.kept = (bytearray(), bytearray())
        self.tails = (bytearray(), bytearray())
        self.counts = [0, 0]
        self.left_out = [0, 0]  # of each stream, what is in neither `kept` nor `tails`
        self.overflowed = False
        if encoding:
            from supervisor._engine.model.recoding import Recoder

            self._recoders = (Recoder(encoding), Recoder(encoding))

    def add(self, stream: int, chunk: bytes) -> None:
        self.counts[stream] += len(chunk)
        head, rest = chunk[: self._room], chunk[self._room :]
        self._room -= len(head)
        if self._recoders:
            head = self._recoders[stream].recode(head)
        if self._sink is None:
            self.kept[stream].extend(head)
        elif head:
            self._sink(stream, head)
        if rest:
            self.overflowed = True
            if self._recoders and self._tail_bytes:
                rest = self._recoders[stream].recode(rest)
            self._add_to_tail(stream, rest)

    def _add_to_tail(self, stream: int, chunk: bytes) -> None:
        tail = self.tails[stream]
        size = len(tail) + len(chunk)
        if self._tail_bytes:
            tail += memoryview(chunk)[-self._tail_bytes :]
            del tail[: -self._tail_bytes]
        self.left_out[stream] += size - len(tail)

    def finish(self) -> None:
        for stream, recoder in enumerate(self._recoders):
            if self.tails[stream] or self.left_out[stream]:
                self._add_to_tail(stream, recoder.finish())
            else:
                self.kept[stream].extend(recoder.finish())


def decode_prefix(data: bytes | bytearray, *, whole: bool) -> tuple[str, bool]:
    """The longest valid prefix as text, and whether bytes that are not UTF-8 ended it.

    Unless `data` is the `whole` stream, a last character that is cut short is merely dropped.
    """
    try:
        return codecs.utf_8_decode(data, "strict", whole)[0], False
    except UnicodeDecodeError as error:
        return str(memoryview(data)[: error.start], "utf-8"), True


def split_start(data: bytes | bytearray) -> int:
    """How many bytes at the start are the end of a character that began before it."""
    first = data[:3]
    return len(first) - len(first.lstrip(_CONTINUATIONS))


def split_end(data: bytes | bytearray) -> int:
    """How many bytes at the end are the start of a character that is not yet whole."""
    last = data[-3:]
    return len(last) - codecs.utf_8_decode(last, "ignore", False)[1]


def decode_replacing(data: bytes | bytearray, *, whole: bool) -> tuple[str, bool]:
    """All of it as text, and whether any bytes had to be replaced."""
    text, invalid = decode_prefix(data, whole=whole)
    return codecs.utf_8_decode(data, "replace", whole)[0] if invalid else text, invalid


def decode_suffix(data: bytes | bytearray, *, whole: bool) -> tuple[str, bool]:
    """The longest valid suffix as text, and whether bytes that are not UTF-8 came before it."""
    text = codecs.utf_8_decode(data, "surrogateescape", whole)[0]
    last_bad = _BAD_BYTE.search(text[::-1])
    return (text[len(text) - last_bad.start() :], True) if last_bad else (text, False)


def decode_ends(
    head: bytearray, tail: bytearray, total: int, tail_bytes: int, *, whole: bool, replace: bool
) -> tuple[str, str, bool]:
    """A stream's prefix and tail as text, and whether either met bytes that are not UTF-8."""
    decode_head = decode_replacing if replace else decode_prefix
    prefix, invalid = decode_head(head, whole=whole and total == len(head))
    if not tail_bytes:
        return prefix, "", invalid
    follows_prefix = total == len(head) + len(tail)
    if follows_prefix:  # the bytes that the prefix could not decode then belong to the tail
        used = len(prefix.encode())
        if replace:
            used = len(head) - (0 if whole and total == len(head) else split_end(head))
        tail = head[used:] + tail
    if not follows_prefix or len(tail) > tail_bytes:
        tail = tail[-tail_bytes:]
        tail = tail[split_start(tail) :]
    suffix, bad_tail = (decode_replacing if replace else decode_suffix)(tail, whole=whole)
    return prefix, suffix, invalid or bad_tail
