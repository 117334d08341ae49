"""Finds the descriptions of parameters in a docstring of the Google, Sphinx or NumPy style."""

import itertools
import re

_HEADING = r"(?:Args|Arguments|(?:Other )?Parameters|Params|Keyword Args|Keyword Arguments)"
_GOOGLE_HEADING = re.compile(rf"{_HEADING}:", re.IGNORECASE)
_NUMPY_HEADING = re.compile(_HEADING, re.IGNORECASE)
_UNDERLINE = re.compile(r"-{3,}")

# Each matches the first line of an entry. These are `name (type): text`, `:param type name: text`
# and `name, other : type`.
_GOOGLE = re.compile(r"(?:[-*] +)?`?(?P<names>\w+)`? *(?:\(.*?\))? *:(?P<text>.*)")
_SPHINX = re.compile(
    r":(?:param|parameter|arg|argument|keyword) (?:[^:]* )?(?P<names>\w+):(?P<text>.*)"
)
_NUMPY = re.compile(r"(?P<names>\w+(?:, *\w+)*) *(?::.*)?(?P<text>)")


def parameter_descriptions(docstring: str) -> dict[str, str]:
    """By name. A description of several lines is joined into one."""
    lines = docstring.splitlines()
    found = _entries(lines, _SPHINX)
    for index, line in enumerate(lines):
        if _GOOGLE_HEADING.fullmatch(line.strip()):
            found |= _entries(_google_section(lines[index + 1 :], _indent(line)), _GOOGLE)
        elif _NUMPY_HEADING.fullmatch(line.strip()) and _is_underlined(lines, index):
            ends = (end for end in range(index + 2, len(lines)) if _is_underlined(lines, end))
            found |= _entries(lines[index + 2 : next(ends, None)], _NUMPY)
    return found


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _is_underlined(lines: list[str], index: int) -> bool:
    return index + 1 < len(lines) and bool(_UNDERLINE.fullmatch(lines[index + 1].strip()))


def _google_section(lines: list[str], heading_indent: int) -> list[str]:
    """The lines, of those after a heading, that belong to it."""
    first = next(filter(str.strip, lines), "")
    if _indent(first) > heading_indent:
        return list(
            itertools.takewhile(
                lambda line: not line.strip() or _indent(line) > heading_indent, lines
            )
        )
    # The entries are level with the heading, as when it is the docstring's first line.
    return list(itertools.takewhile(str.strip, lines))


def _entries(lines: list[str], first_line: re.Pattern[str]) -> dict[str, str]:
    """An entry goes on for as long as the lines are indented more than its first."""
    entries: list[tuple[str, list[str]]] = []
    open_indent = None
    for line in filter(str.strip, lines):
        if open_indent is not None and _indent(line) > open_indent:
            entries[-1][1].append(line.strip())
        elif match := first_line.fullmatch(line.strip()):
            entries.append((match["names"], [match["text"]]))
            open_indent = _indent(line)
        else:
            open_indent = None
    return {
        name.strip(): text
        for names, parts in entries
        if (text := " ".join(parts).strip())
        for name in names.split(",")
    }
