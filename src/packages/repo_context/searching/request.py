"""One search: what it asks for, what follows from its query, and the limits on its work."""

import re
import unicodedata
from dataclasses import dataclass, field
from functools import cached_property, partial

from .._shared.limits import MIB
from .scope import Scope

MOST_SEARCHED_BYTES = 128 * MIB  # git grep holds a whole file in memory, and ripgrep a whole line
FILES_AT_ONCE = 400  # this many fit in one command line, even with the longest paths

compose = partial(unicodedata.normalize, "NFC")
decompose = partial(unicodedata.normalize, "NFD")


@dataclass(frozen=True)
class Search(Scope):
    """The arguments of one search, and what it has noted so far."""

    query: str
    regex: bool
    case_sensitive: bool
    context_lines: int
    max_matches: int
    not_utf8: list[str] = field(default_factory=list)  # the files that could not be compared
    respelled: list[str] = field(default_factory=list)  # those that compose an accent differently

    @cached_property
    def needs_utf8(self) -> bool:
        """Whether the answer can depend on what a character outside ASCII is."""
        if not (self.regex and self.query.isascii()):
            return not self.query.isascii()
        without_ascii_escapes = re.sub(r"\\[\Wdrt_]", "_", self.query)
        return bool(re.search(r"[.\\]|\[[:^]", without_ascii_escapes))

    @cached_property
    def required_words(self) -> list[list[str]]:
        """For each alternative of the query, ASCII words that every match contains, in lower case.

        It may leave words out, and it gives none for syntax that it does not know.
        """
        pattern = compose(self.query if self.regex else escape_regex(self.query))
        # Each piece that is not plain text becomes a dot: first the escapes, such as \w and \(.
        pattern = re.sub(r"\\[\WbBdDsSwW]", ".", pattern)
        pattern = re.sub(r"\[(?!\^?\])[^\[\]\\]+\]", ".", pattern)
        if re.search(r"[\\\[\]]|\{(?![\d,]+\})|\((?:\*|\?(?!:|i\)))", pattern):
            return [[]]
        groups = 1
        while groups:
            pattern, groups = re.subn(r"\([^()]*\)", ".", pattern)
        pattern = re.sub(r"[^|](?:[*+?]|\{[\d,]+\})+", ".", pattern)  # it may be absent or repeated
        return [re.findall(r"[a-z0-9_]+", choice.lower()) for choice in pattern.split("|")]

    @property
    def is_anchored(self) -> bool:
        """Whether UTF-8's byte order mark could stand in the way of a match."""
        return self.regex and any(sign in self.query for sign in ("^", r"\A", "(?<"))

    @cached_property
    def accented(self) -> list[str]:
        """The literal pieces of the query that Unicode can spell in more than one way."""
        if not self.regex:
            return [self.query] if compose(self.query) != decompose(self.query) else []
        pieces = []
        for letter in set(compose(self.query)):
            used = [form for form in (letter, decompose(letter)) if form in self.query]
            if len(used) == 1:  # two if it has one form only, or if the pattern has both
                pieces += used
        return pieces

    @cached_property
    def other_accents(self) -> str:
        """Characters for the screen to look for. Any other spelling of the query has one."""
        characters: set[str] = set()
        for piece in self.accented:
            for letter in compose(piece):
                characters.update(decompose(letter)[1:])
                if piece != compose(piece) and not letter.isascii():
                    characters.add(letter)
        return "".join(sorted(characters))


def escape_regex(text: str) -> str:
    """Suits both engines. `re.escape` would also escape a space, which ripgrep 13 refuses."""
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)
