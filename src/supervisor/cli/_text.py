"""Text for people. What comes from commands and packages must not be able to drive a terminal."""

import os
import sys
from collections.abc import Iterable, Sequence

import click

from supervisor._common.escapes import escaped


def printable(text: str, *, one_line: bool = False) -> str:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return escaped(text, one_line=one_line).encode(encoding, "backslashreplace").decode(encoding)


def write_content(text: str) -> None:
    """Content goes to a pipe exactly as it is, and to a terminal made safe."""
    if sys.stdout.isatty():
        sys.stdout.write(printable(text))
    else:
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
    sys.stdout.flush()


def short(digest: str | None) -> str:
    return digest[:12] if digest else "-"


def first_line(text: str | None) -> str:
    return (text or "").strip().partition("\n")[0]


def bold(text: str) -> str:
    return click.style(text, bold=True) if wants_colour() else text


def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def duration_text(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"{seconds * 1000:.1f}ms" if seconds < 1 else f"{seconds:.1f}s"


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], continues: list[int] | None = None
) -> list[int]:
    """One line a row. Nothing is cut to fit: a narrow terminal wraps it.

    Returns the widths of the columns. To add rows to the same table, give those as `continues`.
    """
    cells = [
        [printable("-" if cell is None else str(cell), one_line=True) for cell in row]
        for row in (headers, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    widths = list(map(max, widths, continues or widths))
    heading, *lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    for line in lines if continues else (bold(heading), *lines):
        print(line)
    return widths
