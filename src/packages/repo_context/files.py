"""Finds a file in the workspace, and reads its text as UTF-8.

Reading blocks, so it must be done through `trio.to_thread`.
"""

import codecs
import contextlib
import hashlib
import io
import os
import re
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
SNIFFED_BYTES = 8000  # like git, look this far into a file to tell whether it is binary
_MOST_SKIPPED_BYTES = 1024 * MIB  # on the way to the first line that was asked for
_MOST_HASHED_BYTES = 64 * MIB

_CONTROL_BYTE = re.compile(rb"[\x00-\x06\x0e-\x1a\x1c-\x1f]")  # those that text has no use for
_BINARY = "The file is binary, or is text that needs a byte order mark. For images, use read_image."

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


@contextlib.contextmanager
def reporting_read_errors(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"Cannot read {path!r}: {error.strerror}."
        raise SupervisorError("INVALID_ARGUMENT", message) from None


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


def _is_binary(head: bytes) -> bool:
    """git's test is a NUL, but two kinds of file that have one are still worth reading."""
    if encoding_of(head) != "utf-8" or b"\0" not in head:
        return False
    if len(_CONTROL_BYTE.findall(head)) <= len(head) // 100:  # text with a stray NUL
        return False
    # In UTF-16 with no byte order mark, Latin text has a letter and a NUL by turns.
    return not any(
        high.count(0) > 0.9 * len(high) and low and not _CONTROL_BYTE.search(low)
        for low, high in ((head[::2], head[1::2]), (head[1::2], head[::2]))
    )


def _sha256(file: BinaryIO, size: int) -> str | None:
    if size > _MOST_HASHED_BYTES:
        return None
    file.seek(0)
    digest = hashlib.sha256()
    while chunk := file.read(MIB):
        if file.tell() > _MOST_HASHED_BYTES:  # it has grown since
            return None
        digest.update(chunk)
    return digest.hexdigest()


def _numbered(text: bytes, start: int, max_bytes: int) -> bytes:
    """Puts a number before each line, and stops at the first line that passes `max_bytes`."""
    numbered = bytearray()
    for number, line in enumerate(io.BytesIO(text), start):
        numbered += b"%d\t%s" % (number, line)
        if len(numbered) > max_bytes:
            break
    return bytes(numbered)


def read_excerpt(
    path: Path, start: int, end: int | None, max_bytes: int, line_numbers: bool = False
) -> Excerpt:
    part = PartBuilder()
    raw = b""
    with open_regular(path) as file:
        size, head = os.fstat(file.fileno()).st_size, file.read(SNIFFED_BYTES)
        encoding = encoding_of(head)
        # The digest comes first. If the file changes meanwhile, an edit that relies on the digest
        # is then refused, and cannot overwrite text that the caller has not seen.
        sha256 = _sha256(file, size)
        if _is_binary(head):
            part.note("failed", _BINARY)
            return Excerpt(part.build(None), start, None, None, size, encoding, False, sha256)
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
                return Excerpt(part.build(None), start, None, None, size, encoding, False, sha256)
        unread = file.tell() < size
    text = raw.replace(b"\r\n", b"\n")
    beyond = b"" if end is None else _after_lines(text, end - start + 1)
    wanted = text[: len(text) - len(beyond)]
    shown = _numbered(wanted, start, max_bytes) if line_numbers else wanted
    kept = part.clip_text(shown, max_bytes, "max_bytes")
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
        sha256=sha256,
    )
