"""The options of a command: declared once, checked once."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypedDict, Unpack, overload

from supervisor import _checks
from supervisor._checks import invalid
from supervisor.errors import ExecError
from supervisor.exec._result import ExecResult

StrPath: TypeAlias = str | os.PathLike[str]


class ExecOptions(TypedDict, total=False):
    """Every option but `text`, which picks the result's type."""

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


class Executor(ABC):
    """Gives a class the typed `exec` method."""

    @overload
    async def exec(
        self, argv: Sequence[StrPath], *, text: Literal[True] = True, **options: Unpack[ExecOptions]
    ) -> ExecResult[str]: ...

    @overload
    async def exec(
        self, argv: Sequence[StrPath], *, text: Literal[False], **options: Unpack[ExecOptions]
    ) -> ExecResult[bytes]: ...

    @overload
    async def exec(
        self, argv: Sequence[StrPath], *, text: bool, **options: Unpack[ExecOptions]
    ) -> ExecResult[Any]: ...

    async def exec(self, argv: Sequence[StrPath], **options: Any) -> ExecResult[Any]:
        """Run `argv`, with no shell, and return once it and all its descendants are gone.

        That holds when it raises or is cancelled too; the one exception is `EXEC_CLEANUP`.

        Options, with times in seconds:
            cwd: the folder to run in.
            env: laid over the inherited environment; a `None` value removes a name.
            inherit_env (True): `False` starts from an empty environment.
            input: text or bytes for stdin, which is otherwise /dev/null.
            timeout (60): from the spawn; `None` for none.
            linger (0.25): how long descendants get to end by themselves after the exit.
            grace (2): between SIGTERM and SIGKILL.
            max_bytes (1 MiB): stdout and stderr together; one byte more stops the command.
            allow_truncated (False): return a marked prefix on overflow or bad UTF-8.
            text (True): `False` gives bytes.
            check (False): raise `EXEC_FAILED` on a non-zero code or a signal that was not ours.
        """
        return await self._exec(argv, options)

    @abstractmethod
    async def _exec(self, argv: object, options: Mapping[str, Any]) -> ExecResult[Any]: ...


@dataclass(slots=True)
class Spec:
    """A checked request, complete in itself: it may wait in a queue or cross a socket."""

    argv: tuple[bytes, ...]
    cwd: bytes
    env: dict[bytes, bytes]
    input: bytes | None = None
    timeout: float | None = 60.0
    linger: float = 0.25
    grace: float = 2.0
    max_bytes: int = 1024 * 1024
    allow_truncated: bool = False
    text: bool = True
    check: bool = False


def make_spec(
    argv: object,
    options: Mapping[str, Any],
    *,
    base_cwd: bytes | None = None,
    base_env: Mapping[bytes, bytes] | None = None,
) -> Spec:
    """Check a request. The bases default to this process's own folder and environment."""
    checked = {}
    for name, value in options.items():
        if name not in _CHECKS:
            hint = _checks.suggest(name, _CHECKS, "options")
            raise invalid(f"exec() has no option {name!r}. {hint}")
        checked[name] = _CHECKS[name](name, value)
    env = {}
    if checked.pop("inherit_env", True):
        env = host_environment() if base_env is None else dict(base_env)
    for key, value in checked.pop("env", ()):
        if value is None:
            env.pop(key, None)
        else:
            env[key] = value
    return Spec(_argv(argv), _absolute(checked.pop("cwd", b""), base_cwd), env, **checked)


def host_environment() -> dict[bytes, bytes]:
    """A copy of this process's environment."""
    # Copying the dict behind `os.environ` is atomic, and some fifty times as fast as its items.
    data = getattr(os.environ, "_data", None)
    return data.copy() if isinstance(data, dict) else encode_environment(os.environ)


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
        raise ExecError("EXEC_SPAWN", message) from None
    return os.path.join(base, path) if path else base


def _env(_: str, changes: object) -> list[tuple[bytes, bytes | None]]:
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


def _input(_: str, data: object) -> bytes | None:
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


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "cwd": _cwd,
    "env": _env,
    "inherit_env": _checks.flag,
    "input": _input,
    "timeout": _checks.time_limit,
    "linger": _checks.seconds,
    "grace": _checks.seconds,
    "max_bytes": _checks.count,
    "allow_truncated": _checks.flag,
    "text": _checks.flag,
    "check": _checks.flag,
}
