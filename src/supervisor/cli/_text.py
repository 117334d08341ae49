"""Text for people. What comes from commands and packages must not be able to drive a terminal."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

_CONTROLS = [*range(0x20), *range(0x7F, 0xA0)]
_ESCAPES = {code: f"\\x{code:02x}" for code in _CONTROLS} | {10: "\\n", 9: "\\t", 13: "\\r"}
_ESCAPES_BUT_LAYOUT = {code: text for code, text in _ESCAPES.items() if chr(code) not in "\n\t"}

_WIDTH_IN_A_PIPE = 10_000


def printable(text: str, *, one_line: bool = False) -> str:
    escaped = text.translate(_ESCAPES if one_line else _ESCAPES_BUT_LAYOUT)
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return escaped.encode(encoding, "backslashreplace").decode(encoding)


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


def console() -> Any:
    from rich.console import Console

    on_terminal = sys.stdout.isatty()
    width = None if on_terminal else _WIDTH_IN_A_PIPE
    return Console(force_terminal=on_terminal, width=width, markup=False, emoji=False)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Only the last column wraps."""
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        table.add_column(header, no_wrap=header != headers[-1], overflow="fold")
    for row in rows:
        cells = ("-" if cell is None else str(cell) for cell in row)
        table.add_row(*(Text(printable(cell, one_line=True)) for cell in cells))
    output = console()
    with output.capture() as captured:
        output.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))
