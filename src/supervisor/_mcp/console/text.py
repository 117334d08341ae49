"""Makes text from packages fit to show, and commands safe to paste."""

import os
import re
from collections.abc import Iterable
from typing import Any

from supervisor._common.escapes import escaped

_PLAIN_WORD = re.compile(r"[\w@%+:,./-][\w@%+=:,./-]*", re.ASCII)


def visible(value: Any) -> Any:
    """A copy of a JSON value, with escapes for what would hide or reorder text, or is not UTF-8."""
    if isinstance(value, str):
        return escaped(value, one_line=False).encode(errors="backslashreplace").decode()
    if isinstance(value, list):
        return [visible(each) for each in value]
    if isinstance(value, dict):
        return {visible(key): visible(each) for key, each in value.items()}
    return value


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[:most] + "…"


def command_line(words: Iterable[str]) -> str:
    """One line of printable characters, which a shell reads as exactly these words.

    `shlex.join` would keep a newline or an escape, which acts as soon as it is pasted. It also
    leaves a backslash inside quotes, where fish lets it end them.
    """
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    if _PLAIN_WORD.fullmatch(word):
        return word
    return "'" + "".join(map(_within_quotes, word)) + "'"


def _within_quotes(character: str) -> str:
    if character in "'\\":
        return f"'\\{character}'"
    if character.isprintable():
        return character
    return "'$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(character)) + "''"
