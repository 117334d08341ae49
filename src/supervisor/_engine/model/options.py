"""Declares the options of a command, checks them, and turns them into a `Spec`."""

import codecs
import os
import signal
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

from supervisor._common import checks
from supervisor._common.checks import invalid
from supervisor._engine.model import environment, redirection
from supervisor._engine.model.paths import absolute, os_bytes
from supervisor._engine.model.redirection import HasFileno, Streams
from supervisor._engine.model.sandbox import Layout, Sandbox, checked_sandbox
from supervisor._engine.model.signals import suppress

StrPath: TypeAlias = str | os.PathLike[str]

DEFAULT_TIMEOUT = 60.0
MAX_STAGES = 64
_PTY_SIZE = (24, 80)
_NOT_FOR_STREAMS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape")

_Redirection: TypeAlias = Literal["inherit", "null"] | os.PathLike[str] | HasFileno | int | None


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
    network: Literal["host", "loopback", "shared"]
    sandbox: Sandbox | None
    daemons: Literal["stop", "keep"]
    stdin: _Redirection
    stdout: _Redirection | Literal["capture", "tee"]
    stderr: _Redirection | Literal["capture", "tee"]
    pass_fds: Collection[HasFileno | int]
    encoding: str
    stop_signal: int | str


class Stages(NamedTuple):
    """Stands in for `argv`, to ask for a pipeline."""

    argvs: object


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
    streams: Streams | None = None  # None unless a stream is redirected, or a descriptor passed
    encoding: str = "utf-8"
    stop_signal: int = int(signal.SIGTERM)
    stages: tuple[tuple[bytes, ...], ...] = ()  # of a pipeline, whose last is also `argv`
    shell_fallback: bool = False  # /bin/sh runs a script that has no #! line
    sandbox: Layout | None = None

    def captures(self, stream: int) -> bool:
        """Whether the host reads what is written to stdout (0) or stderr (1)."""
        return (
            not self.streams or self.streams.stdio[1 if self.merge_stderr else stream + 1].is_read
        )

    @property
    def other_encoding(self) -> str | None:
        """The encoding from which its output must be converted to UTF-8, if any."""
        return self.encoding if self.encoding != "utf-8" and self.text else None

    @property
    def has_files(self) -> bool:
        """Whether it needs a file that can stall, and so a thread to open or write that."""
        return bool(self.spill or (self.streams and self.streams.has("path", "tee")))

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
    return spec_of(*check_options(argv, options), base_cwd, base_env)


def check_options(
    argv: object, options: Mapping[str, Any]
) -> tuple[tuple[bytes, ...], dict[str, Any]]:
    """The first half of `make_spec`, which does not depend on the machine that runs the command."""
    checked = {}
    for name, value in options.items():
        if name not in _CHECKS:
            hint = checks.suggest(name, _CHECKS, "options")
            raise invalid(f"exec() has no option {name!r}. {hint}")
        checked[name] = _CHECKS[name](name, value)
    if isinstance(argv, Stages):
        checked["stages"] = _stages(argv.argvs, checked)
        return checked["stages"][-1], checked
    return _argv(argv), checked


def spec_of(
    argv: tuple[bytes, ...],
    checked: dict[str, Any],
    base_cwd: bytes | None = None,
    base_env: dict[bytes, bytes] | None = None,
) -> Spec:
    """The second half. It uses `checked` up."""
    given_cwd = checked.pop("cwd", b"")
    cwd = absolute(given_cwd, base_cwd)
    env = {}
    changes = checked.pop("env", [])
    if inherits := checked.pop("inherit_env", True):
        env = environment.host_environment() if base_env is None else base_env
        if checked.get("pty"):
            size = checked.get("pty_size", _PTY_SIZE)
            changes = environment.terminal_variables(env, size) + changes
        changes = environment.pwd_change(env, cwd, is_given=bool(given_cwd)) + changes
    if policy := checked.get("sandbox"):
        from supervisor._engine.model.layout import lay_out

        programs = [each[0] for each in checked.get("stages", [argv])]
        asked = environment.changed(env, changes)
        checked["sandbox"], implied = lay_out(policy, base_cwd, cwd, programs, asked)
        changes = implied + changes if inherits else changes
    if changes:
        env = environment.changed(env, changes)
    if checked:
        _settle(checked, base_cwd)
    return Spec(argv, cwd, env, **checked)


def _settle(checked: dict[str, Any], base_cwd: bytes | None) -> None:
    """Resolve the options whose meaning depends on others."""
    if spill := checked.get("spill"):
        checked["spill"] = absolute(spill, base_cwd)
    encoding = checked.get("encoding", "utf-8")
    if isinstance(text := checked.get("input"), str):
        checked["input"] = encoded("input", text, codecs.getincrementalencoder(encoding)())
    elif encoding != "utf-8" and not checked.get("text", True):
        raise invalid("encoding asks for text, and text=False for bytes. Give only one.")
    if not checked.keys().isdisjoint(redirection.OPTIONS):
        checked["streams"] = redirection.take_streams(checked, base_cwd)


def job_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Add a job's defaults: no time limit, and one stream, so no unread stream stalls it."""
    return {"timeout": None, "merge_stderr": options.get("stderr") is None, **options}


def _argv(argv: object) -> tuple[bytes, ...]:
    if not isinstance(argv, (list, tuple, Sequence)) or isinstance(argv, (str, bytes)):
        raise invalid(
            f"argv must be a list such as ['git', 'status'], not {type(argv).__name__}. "
            "No shell is involved; for one, pass ['sh', '-c', command]."
        )
    words = tuple([os_bytes("Each item of argv", item) for item in argv])
    if not words or not words[0]:
        raise invalid("argv must start with the program to run.")
    return words


def _cwd(name: str, cwd: object) -> bytes:
    return b"" if cwd is None else os_bytes(name, cwd)


def _stages(argvs: object, checked: Mapping[str, Any]) -> tuple[tuple[bytes, ...], ...]:
    if not (isinstance(argvs, Sequence) and argvs) or isinstance(argvs[0], str | int):
        raise invalid("A pipeline is a list of commands, such as [['ls'], ['sort', '-r']].")
    if len(argvs) > MAX_STAGES:
        raise invalid(f"A pipeline has at most {MAX_STAGES} stages, and this has {len(argvs)}.")
    if checked.get("pty"):
        raise invalid("A pipeline cannot have `pty`, since a terminal belongs to one session.")
    if checked.get("daemons") == "keep":
        raise invalid("A pipeline cannot keep daemons. Start them with a command of their own.")
    return tuple(map(_argv, argvs))


def text_or_bytes(name: str, data: object) -> str | bytes | None:
    if data is None or isinstance(data, str):
        return data
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    raise invalid(f"{name} must be str or bytes, not {type(data).__name__}.")


def encoded(name: str, text: str, encoder: codecs.IncrementalEncoder) -> bytes:
    try:
        return encoder.encode(text, final=True)
    except UnicodeEncodeError as error:
        why = f"{error.encoding.upper()}: {error.reason}"
        raise invalid(f"{name} cannot be encoded as {why}. Pass bytes.") from None


def _encoding(name: str, value: Any) -> str:
    with suppress(LookupError, TypeError, ValueError):
        "".encode(value)  # which refuses the codecs that are not for text
        if (encoding := codecs.lookup(value).name) not in _NOT_FOR_STREAMS:
            return encoding
    raise invalid(f"{name} must name a text encoding such as 'latin-1', not {value!r}.")


def _spill(name: str, path: object) -> bytes | None:
    if path is None:
        return None
    if given := os_bytes(name, path):
        return given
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
    "env": environment.checked_changes,
    "inherit_env": checks.flag,
    "input": text_or_bytes,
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
    "network": _one_of("host", "loopback", "shared"),
    "sandbox": checked_sandbox,
    "daemons": _one_of("stop", "keep"),
    "stdin": redirection.checked_stream,
    "stdout": redirection.checked_stream,
    "stderr": redirection.checked_stream,
    "pass_fds": redirection.checked_descriptors,
    "encoding": _encoding,
    "stop_signal": checks.signal_number,
}
