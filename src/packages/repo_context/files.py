"""Finds a file in the workspace, and reads its text as UTF-8.

Reading blocks, so it must be done through `trio.to_thread`.
"""

import codecs
import os
import stat
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

import trio

from supervisor.errors import SupervisorError
from supervisor.sdk import Context, PartBuilder

from ._shared.limits import MIB
from ._shared.spelling import did_you_mean, similar_paths
from .results import Excerpt

MOST_TEXT_BYTES = 2 * MIB  # in one result
_MOST_SKIPPED_BYTES = 1024 * MIB  # on the way to the first line that was asked for

# UTF-32's mark begins with UTF-16's, so it is tried first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
# What cannot be transcoded becomes a byte that is not UTF-8, so that it is later marked as lossy.
codecs.register_error("repo_context", lambda error: ("\udcff", getattr(error, "end", 0)))


async def existing_path(ctx: Context, path: str) -> Path:
    resolved = ctx.path(path)
    try:
        mode = resolved.stat().st_mode
    except OSError as error:
        hint = f"Paths start at {str(ctx.workspace)!r}."
        if near := await trio.to_thread.run_sync(similar_paths, ctx, resolved, os.path.exists):
            hint = did_you_mean(near)
        message = f"Cannot find {path!r}: {error.strerror}. {hint}"
        raise SupervisorError("NOT_FOUND", message) from None
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        message = f"{path!r} is a pipe, a socket or a device. Name a regular file or a folder."
        raise SupervisorError("INVALID_ARGUMENT", message)
    return resolved


def open_regular(path: Path | bytes) -> BinaryIO:
    if not stat.S_ISREG(os.lstat(path).st_mode):
        raise OSError(0, "it is not a regular file")
    # The flags guard against its being replaced by a pipe or a symlink after that check.
    return open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb")


def encoding_of(head: bytes) -> str:
    return next(
        (name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), "utf-8"
    )


def utf8_chunks(file: BinaryIO, encoding: str) -> Iterator[bytes]:
    """The whole file as UTF-8, without its byte order mark. Invalid bytes stay invalid."""
    file.seek(len(codecs.BOM_UTF8) if encoding == "utf-8-sig" else 0)
    chunks: Iterator[bytes] = iter(partial(file.read, MIB), b"")
    if not encoding.startswith("utf-8"):
        texts = codecs.iterdecode(chunks, encoding, "repo_context")
        chunks = (text.encode(errors="surrogateescape") for text in texts)
    for chunk in chunks:
        trio.from_thread.check_cancelled()
        yield chunk


def _after_lines(text: bytes, count: int) -> bytes:
    return text.split(b"\n", count)[-1] if text.count(b"\n") >= count else b""


def read_excerpt(path: Path, start: int, end: int | None, max_bytes: int) -> Excerpt:
    part = PartBuilder()
    raw = b""
    with open_regular(path) as file:
        size, encoding = os.fstat(file.fileno()).st_size, encoding_of(file.read(4))
        to_skip = start - 1
        for chunk in utf8_chunks(file, encoding):
            ends = chunk.count(b"\n")
            if ends >= to_skip:
                raw += _after_lines(chunk, to_skip)
            to_skip = max(0, to_skip - ends)
            if len(raw) > 2 * max_bytes + 2:  # more than the limit, even if all of it is CRLF
                break
            if to_skip and file.tell() > _MOST_SKIPPED_BYTES:
                part.note("clipped", f"Line {start} is not in the file's first GiB.")
                return Excerpt(part.build(None), start, None, None, size, encoding, False)
        unread = file.tell() < size
    text = raw.replace(b"\r\n", b"\n")
    beyond = b"" if end is None else _after_lines(text, end - start + 1)
    kept = part.clip_text(text[: len(text) - len(beyond)], max_bytes, "max_bytes")
    lines = kept.count(b"\n") + (bool(text) and not kept.endswith(b"\n"))
    goes_on = unread or bool(_after_lines(text, lines))
    (content,), _ = part.decode(kept.replace(b"\0", b"\xff"))  # NUL is UTF-8, but is not text
    return Excerpt(
        part.build(content),
        start,
        start + lines - 1 if lines else None,
        start + lines if goes_on else None,
        size,
        encoding,
        crlf=len(text) < len(raw),
    )
