"""Keeps what Python adds to its own environment from reaching commands."""

import contextlib
import os


def undo_locale_coercion() -> None:
    """In the C locale Python sets LC_CTYPE as it starts (PEP 538). Put back what was inherited."""
    if os.environ.get("LC_CTYPE") not in ("C.UTF-8", "C.utf8", "UTF-8"):
        return
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as at_start:
        entries = at_start.read().split(b"\0")
        del os.environb[b"LC_CTYPE"]
        for name, _, value in (entry.partition(b"=") for entry in entries):
            if name == b"LC_CTYPE":
                os.environb[name] = value
