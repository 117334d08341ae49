"""Escapes the characters with which text from a command or a package could control a terminal."""

_CONTROLS = [*range(0x20), *range(0x7F, 0xA0)]
# Line separators, and the marks that make text read in another order than it has.
_REORDERING = [0x061C, 0x200E, 0x200F, *range(0x2028, 0x202F), *range(0x2066, 0x206A)]
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _CONTROLS + _REORDERING}
_ESCAPES_BUT_LAYOUT = {code: text for code, text in _ESCAPES.items() if chr(code) not in "\n\t"}


def escaped(text: str, *, one_line: bool) -> str:
    return text.translate(_ESCAPES if one_line else _ESCAPES_BUT_LAYOUT)
