"""Python source as text."""

import importlib.util

from supervisor._common.checks import invalid


def decode_source(source: bytes, name: str) -> str:
    """As Python reads a file: by its coding line, or else as UTF-8."""
    try:
        return importlib.util.decode_source(source)
    except (UnicodeDecodeError, SyntaxError) as error:
        # A bad byte in the first two lines is met while Python looks for a coding line.
        bad = error if isinstance(error, UnicodeDecodeError) else error.__context__
        if not isinstance(bad, UnicodeDecodeError):
            raise
        offset = source.find(bad.object) + bad.start
        line = source.count(b"\n", 0, offset) + 1
        message = f"Line {line} of {name} is not {bad.encoding.upper()} text. Save it as UTF-8."
        raise invalid(message) from None
