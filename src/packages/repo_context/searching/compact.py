"""Writes matches as text, in the form of `git grep -n --heading --break`."""

import itertools
import json
from collections.abc import Iterable

from ..results import Match


def as_text(matches: list[Match]) -> str:
    by_file = itertools.groupby(matches, key=lambda match: match.path)
    return "\n".join(_one_file(path, found) for path, found in by_file)


def _one_file(path: str, matches: Iterable[Match]) -> str:
    lines: dict[int, str] = {}
    for match in matches:
        first = match.line - len(match.before)
        for number, text in enumerate([*match.before, match.text, *match.after], first):
            lines.setdefault(number, f"{number}-{text}\n")
        lines[match.line] = f"{match.line}:{match.text}\n"
    # A line break in a name would otherwise look like the start of a match.
    heading = path if path.isprintable() and '"' not in path else json.dumps(path)
    return f"{heading}\n{''.join(lines.values())}"
