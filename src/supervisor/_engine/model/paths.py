"""Turns a caller's strings and paths into the bytes that the kernel takes."""

import os
from typing import Any

from supervisor._common import codes
from supervisor._common.checks import invalid
from supervisor.errors import ExecError


def os_bytes(what: str, value: Any) -> bytes:
    try:
        encoded = os.fsencode(value)
    except TypeError:
        raise invalid(f"{what} must be a string or a path, not {type(value).__name__}.") from None
    except UnicodeEncodeError as error:
        raise invalid(f"{what} cannot be encoded: {error.reason}.") from None
    if b"\0" in encoded:
        raise invalid(f"{what} holds a NUL character, which no program can be given.")
    return bytes(encoded)  # a node of a fleet could not unpickle a caller's own subclass


def absolute(path: bytes, base: bytes | None) -> bytes:
    if path.startswith(b"/"):
        return path
    try:
        base = base or os.getcwdb()
    except FileNotFoundError:
        message = "The current folder no longer exists. Pass an absolute cwd."
        raise ExecError(codes.EXEC_SPAWN, message) from None
    return os.path.join(base, path) if path else base
