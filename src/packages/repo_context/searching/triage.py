"""Decides how each candidate is searched, and records the files in which a match could be missed.

The engines compare UTF-8 bytes. So a file with a byte order mark is searched as a UTF-8 copy, and a
file in another encoding, or with accents in another form, is named in the result.
"""

import codecs
import itertools
import os
import stat
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import trio

from .._shared.limits import MIB
from .._shared.spelling import NAMES_SHOWN
from ..files import SNIFFED_BYTES, encoding_of, open_regular, utf8_chunks
from .request import MOST_SEARCHED_BYTES, Search, compose, decompose


def triage_files(
    search: Search, files: list[bytes], copies: Path
) -> tuple[list[bytes], list[bytes]]:
    """Returns the text files to search in place, and those that now have a copy in `copies`."""
    plain, copied = [], []
    root = bytes(search.ctx.workspace) + b"/"
    for name in files:
        trio.from_thread.check_cancelled()
        relative = os.fsdecode(name)
        try:
            facts = os.lstat(root + name)
            if not stat.S_ISREG(facts.st_mode):
                continue
            with open_regular(root + name) as file:
                head = file.read(SNIFFED_BYTES)
                encoding = encoding_of(head)
                if encoding == "utf-8" and b"\0" in head:
                    if name in search.named:
                        search.part.note(
                            "clipped", f"{relative!r} is binary, and was not searched."
                        )
                    continue
                if facts.st_size > MOST_SEARCHED_BYTES:
                    search.part.note(
                        "clipped", f"{relative!r} is over 128 MiB, and was not searched."
                    )
                    continue
                if search.needs_utf8:
                    _check_comparable(search, relative, partial(utf8_chunks, file, encoding))
                if encoding == "utf-8":
                    plain.append(name)
                else:
                    (copies / relative).parent.mkdir(parents=True, exist_ok=True)
                    with (copies / relative).open("wb") as copy:
                        copy.writelines(utf8_chunks(file, encoding))
                    copied.append(name)
        except FileNotFoundError:
            continue
        except OSError as error:
            search.part.note("failed", f"Cannot search {relative!r}: {error.strerror}.")
    return plain, copied


def _check_comparable(search: Search, name: str, chunks: Callable[[], Iterator[bytes]]) -> None:
    """Records a file in which the engine could miss the query, since it compares UTF-8 bytes."""
    fold = str if search.case_sensitive else str.lower
    pieces = [fold(piece) for piece in search.accented]
    text, respelled = "", False
    try:
        for more in codecs.iterdecode(chunks(), "utf-8"):
            if pieces and not respelled:
                text = text[-4 * len(search.query) :] + fold(more)  # a match may span two chunks
                composed = compose(text)
                respelled = any(composed.count(compose(p)) > text.count(p) for p in pieces)
    except UnicodeDecodeError:
        if _may_hide_a_match(search, chunks()):
            search.not_utf8.append(name)
    if respelled:
        search.respelled.append(name)


def _may_hide_a_match(search: Search, chunks: Iterator[bytes]) -> bool:
    """Whether a line that is not UTF-8 has all the ASCII words that a match needs."""
    unfinished = ""
    for text in itertools.chain(codecs.iterdecode(chunks, "utf-8", "replace"), ["\n"]):
        *lines, unfinished = (unfinished + text.lower()).split("\n")
        if len(unfinished) > MIB:  # too long to hold in memory
            return True
        for line in lines:
            if "\ufffd" in line and any(
                all(word in line for word in words) for words in search.required_words
            ):
                return True
    return False


def note_not_compared(search: Search) -> None:
    def listed(names: list[str]) -> str:
        more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
        return ", ".join(map(repr, names[:NAMES_SHOWN])) + more

    if search.not_utf8:
        search.part.note(
            "lossy",
            f"Bytes that are not UTF-8 could not be compared with the query, in "
            f"{listed(search.not_utf8)}. Plain ASCII text can be found in any such file.",
        )
    if search.respelled:
        other = (
            compose(search.query)
            if search.query != compose(search.query)
            else decompose(search.query)
        )
        search.part.note(
            "lossy",
            f"Accents that are composed differently from the query's could not be compared with "
            f"it, in {listed(search.respelled)}. Search also for {other!a}.",
        )
