"""Declares the options of a command, checks them, and turns them into a `Spec`."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

from supervisor._common import checks, codes
from supervisor._common.checks import invalid
from supervisor._engine.model.signals import raise_if_from_handler
from supervisor.errors import ExecError

StrPath: TypeAlias = str | os.PathLike[str]

DEFAULT_TIMEOUT = 60.0
_PTY_SIZE = (24, 80)

_Changes: TypeAlias = list[tuple[bytes, bytes | None]]


class ExecOptions(TypedDict, total=False):
    """The options of `exec` and `start`, for type checkers. `exec` says what each one means.

    `text` is left out, because it selects the overload that gives the result its type.
    """

    cwd: StrPath | None
    env: Mapping[str, str | None] | None
    inherit_env: bool
    input: str | bytes | None
    timeout: float | None
    linger: float
    grace: float
    max_bytes: int
    allow_truncated: bool
    check: bool
    tail_bytes: int | None
    spill: StrPath | None
    max_spill_bytes: int
    merge_stderr: bool
    errors: Literal["strict", "replace"]
    pty: bool
    pty_size: tuple[int, int]
    idle_timeout: float | None
    max_memory: int | None
    network: Literal["host", "loopback"]
    daemons: Literal["stop", "keep"]


class Spec(NamedTuple):
    """A command whose options have been checked, and whose folder and environment are resolved.

    It depends on no later state of its caller, so it can wait in a queue or cross a socket.
    """

    argv: tuple[bytes, ...]
    cwd: bytes
    env: dict[bytes, bytes]  # shared, so never changed
    input: bytes | None = None
    timeout: float | None = DEFAULT_TIMEOUT
    linger: float = 0.25
    grace: float = 2.0
    max_bytes: int = 1024 * 1024
    allow_truncated: bool = False
    text: bool = True
    check: bool = False
    tail_bytes: int | None = None
    spill: bytes | None = None
    max_spill_bytes: int = 1024**3
    merge_stderr: bool = False
    errors: str = "strict"
    pty: bool = False
    pty_size: tuple[int, int] = _PTY_SIZE
    idle_timeout: float | None = None
    max_memory: int | None = None
    network: str = "host"
    daemons: str = "stop"

    def __repr__(self) -> str:
        return f"Spec({self.argv!r}, ...)"  # its environment may hold secrets


def make_spec(
    argv: object,
    options: Mapping[str, Any],
    *,
    base_cwd: bytes | None = None,
    base_env: dict[bytes, bytes] | None = None,
) -> Spec:
    """Check a caller's arguments. The bases default to this process's folder and environment."""
    checked = {}
    for name, value in options.items():
        if name not in _CHECKS:
            hint = checks.suggest(name, _CHECKS, "options")
            raise invalid(f"exec() has no option {name!r}. {hint}")
        checked[name] = _CHECKS[name](name, value)
    encoded_argv, given_cwd = _argv(argv), checked.pop("cwd", b"")
    cwd = _absolute(given_cwd, base_cwd)
    env = {}
    changes = checked.pop("env", [])
    if checked.pop("inherit_env", True):
        env = host_environment() if base_env is None else base_env
        if checked.get("pty"):
            changes = _terminal_variables(env, checked.get("pty_size", _PTY_SIZE)) + changes
        pwd = env.get(b"PWD", cwd)
        if pwd != cwd and (given_cwd or not _is_other_name_for(cwd, pwd)):
            changes = [(b"PWD", _as_pwd(cwd)), *changes]
    if changes:
        env = _changed(env, changes)
    if spill := checked.get("spill"):
        checked["spill"] = _absolute(spill, base_cwd)
    return Spec(encoded_argv, cwd, env, **checked)


def _terminal_variables(env: dict[bytes, bytes], size: tuple[int, int]) -> _Changes:
    # Programs trust these two variables over the size that their terminal reports.
    sizes = {b"LINES": b"%d" % size[0], b"COLUMNS": b"%d" % size[1]}
    changes: _Changes = [(name, value) for name, value in sizes.items() if name in env]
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


def job_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Add a job's defaults: no time limit, and one stream, so no unread stream stalls it."""
    return {"timeout": None, "merge_stderr": True, **options}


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


def _changed(base: dict[bytes, bytes], changes: _Changes) -> dict[bytes, bytes]:
    env = base.copy()
    for name, value in changes:
        if value is None:
            env.pop(name, None)
        else:
            env[name] = value
    return env


def encode_environment(env: Mapping[str, str]) -> dict[bytes, bytes]:
    return {name: value for name, value in _env("env", env) if value is not None}


def _os_bytes(what: str, value: Any) -> bytes:
    try:
        encoded = os.fsencode(value)
    except TypeError:
        raise invalid(f"{what} must be a string or a path, not {type(value).__name__}.") from None
    except UnicodeEncodeError as error:
        raise invalid(f"{what} cannot be encoded: {error.reason}.") from None
    if b"\0" in encoded:
        raise invalid(f"{what} holds a NUL character, which no program can be given.")
    return encoded


def _argv(argv: object) -> tuple[bytes, ...]:
    if not isinstance(argv, (list, tuple, Sequence)) or isinstance(argv, (str, bytes)):
        raise invalid(
            f"argv must be a list such as ['git', 'status'], not {type(argv).__name__}. "
            "No shell is involved; for one, pass ['sh', '-c', command]."
        )
    encoded = tuple([_os_bytes("Each item of argv", item) for item in argv])
    if not encoded or not encoded[0]:
        raise invalid("argv must start with the program to run.")
    return encoded


def _cwd(name: str, cwd: object) -> bytes:
    return b"" if cwd is None else _os_bytes(name, cwd)


def _absolute(path: bytes, base: bytes | None) -> bytes:
    if path.startswith(b"/"):
        return path
    try:
        base = base or os.getcwdb()
    except FileNotFoundError:
        message = "The current folder no longer exists. Pass an absolute cwd."
        raise ExecError(codes.EXEC_SPAWN, message) from None
    return os.path.join(base, path) if path else base


def _env(_: str, changes: object) -> _Changes:
    if changes is None:
        return []
    if not isinstance(changes, Mapping):
        raise invalid(f"env must map names to values, and is a {type(changes).__name__}.")
    encoded = []
    for name, value in changes.items():
        key = _os_bytes("Each name in env", name)
        if not key or b"=" in key:
            raise invalid(f"{name!r} cannot name an environment variable.")
        encoded.append((key, None if value is None else _os_bytes(f"env[{name!r}]", value)))
    return encoded


def input_bytes(_: str, data: object) -> bytes | None:
    if data is None:
        return None
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    if not isinstance(data, str):
        raise invalid(f"input must be str or bytes, not {type(data).__name__}.")
    try:
        return data.encode()
    except UnicodeEncodeError as error:
        raise invalid(f"input cannot be encoded as UTF-8: {error.reason}. Pass bytes.") from None


def _spill(name: str, path: object) -> bytes | None:
    if path is None:
        return None
    if encoded := _os_bytes(name, path):
        return encoded
    raise invalid("spill must name a file, and is empty.")


def _pty_size(name: str, size: object) -> tuple[int, int]:
    match size:
        case [int(rows), int(columns)] if 0 < rows < 2**16 and 0 < columns < 2**16:
            return int(rows), int(columns)
    raise invalid(f"{name} must be (rows, columns), such as (24, 80), not {size!r}.")


def _one_of(*choices: str) -> Callable[[str, object], str]:
    def check(name: str, value: object) -> str:
        if isinstance(value, str) and value in choices:
            return value
        raise invalid(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")

    return check


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "cwd": _cwd,
    "env": _env,
    "inherit_env": checks.flag,
    "input": input_bytes,
    "timeout": checks.time_limit,
    "linger": checks.seconds,
    "grace": checks.seconds,
    "max_bytes": checks.count,
    "allow_truncated": checks.flag,
    "text": checks.flag,
    "check": checks.flag,
    "tail_bytes": lambda name, value: None if value is None else checks.count(name, value),
    "spill": _spill,
    "max_spill_bytes": checks.count,
    "merge_stderr": checks.flag,
    "errors": _one_of("strict", "replace"),
    "pty": checks.flag,
    "pty_size": _pty_size,
    "idle_timeout": checks.time_limit,
    "max_memory": lambda name, value: None if value is None else checks.count(name, value, 1),
    "network": _one_of("host", "loopback"),
    "daemons": _one_of("stop", "keep"),
}
