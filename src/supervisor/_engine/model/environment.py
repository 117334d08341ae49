"""Works out the environment of a command."""

import os
from collections.abc import Mapping
from typing import TypeAlias

from supervisor._common.checks import invalid
from supervisor._engine.model.paths import os_bytes
from supervisor._engine.model.signals import raise_if_from_handler

Changes: TypeAlias = list[tuple[bytes, bytes | None]]


def pwd_change(env: dict[bytes, bytes], cwd: bytes, *, is_given: bool) -> Changes:
    """An inherited PWD must name the command's folder."""
    pwd = env.get(b"PWD", cwd)
    if pwd != cwd and (is_given or not _is_other_name_for(cwd, pwd)):
        return [(b"PWD", _as_pwd(cwd))]
    return []


def terminal_variables(env: dict[bytes, bytes], size: tuple[int, int]) -> Changes:
    # Programs trust these two variables over the size that their terminal reports.
    sizes = {b"LINES": b"%d" % size[0], b"COLUMNS": b"%d" % size[1]}
    changes: Changes = [(name, value) for name, value in sizes.items() if name in env]
    if b"TERM" not in env:  # a service has none, and without it programs print no colour
        changes.append((b"TERM", b"xterm-256color"))
    return changes


def _is_other_name_for(folder: bytes, pwd: bytes) -> bool:
    """A shell keeps in PWD the symbolic links through which it came."""
    try:
        return pwd.startswith(b"/") and os.path.samefile(pwd, folder)
    except (OSError, ValueError) as error:
        raise_if_from_handler(error)
        return False


def _as_pwd(folder: bytes) -> bytes:
    """PWD may not hold `..`, and after a symbolic link only the file system knows its meaning."""
    if b".." not in folder.split(b"/"):
        return os.path.normpath(folder)
    try:
        return os.path.realpath(folder)
    except OSError as error:  # a link went away meanwhile; the spawn will say what is wrong
        raise_if_from_handler(error)
        return folder


_last_environment: dict[bytes, bytes] = {}


def host_environment() -> dict[bytes, bytes]:
    """This process's environment. Callers share one cached copy, and must not change it."""
    global _last_environment
    # Copying the dict behind `os.environ` is atomic, and about fifty times as fast as iterating.
    data = getattr(os.environ, "_data", None)
    if not isinstance(data, dict):
        return encode_environment(os.environ)
    if (env := _last_environment) != data:
        env = _last_environment = data.copy()
    return env


def changed(base: dict[bytes, bytes], changes: Changes) -> dict[bytes, bytes]:
    env = base.copy()
    for name, value in changes:
        if value is None:
            env.pop(name, None)
        else:
            env[name] = value
    return env


def encode_environment(env: Mapping[str, str]) -> dict[bytes, bytes]:
    return {name: value for name, value in checked_changes("env", env) if value is not None}


def checked_changes(_: str, changes: object) -> Changes:
    if changes is None:
        return []
    if not isinstance(changes, Mapping):
        raise invalid(f"env must map names to values, and is a {type(changes).__name__}.")
    encoded = []
    for name, value in changes.items():
        key = os_bytes("Each name in env", name)
        if not key or b"=" in key:
            raise invalid(f"{name!r} cannot name an environment variable.")
        encoded.append((key, None if value is None else os_bytes(f"env[{name!r}]", value)))
    return encoded
