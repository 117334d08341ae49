import os
import subprocess
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from subprocess import (
    DEVNULL,
    PIPE,
    STDOUT,
    CalledProcessError,
    CompletedProcess,
    SubprocessError,
    TimeoutExpired,
    getoutput,
    getstatusoutput,
)
from subprocess import list2cmdline as list2cmdline
from typing import IO, Any, AnyStr, Literal, TypeAlias, TypedDict, TypeVar, Unpack, overload

from supervisor._result import Leftover

__all__ = [
    "DEVNULL",
    "PIPE",
    "STDOUT",
    "CalledProcessError",
    "CompletedProcess",
    "Popen",
    "SubprocessError",
    "TimeoutExpired",
    "call",
    "check_call",
    "check_output",
    "getoutput",
    "getstatusoutput",
    "run",
]

_Output = TypeVar("_Output")
_Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
_Args: TypeAlias = _Path | Sequence[_Path]
_File: TypeAlias = int | IO[Any] | None

class _Options(TypedDict, total=False):
    bufsize: int
    executable: _Path | None
    stdin: _File
    stdout: _File
    stderr: _File
    preexec_fn: Callable[[], Any] | None
    close_fds: bool
    shell: bool
    cwd: _Path | None
    env: Mapping[str, _Path] | Mapping[bytes, _Path] | None
    startupinfo: Any
    creationflags: int
    restore_signals: bool
    start_new_session: bool
    pass_fds: Collection[int]
    user: str | int | None
    group: str | int | None
    extra_groups: Iterable[str | int] | None
    umask: int
    pipesize: int
    process_group: int | None
    linger: float
    grace: float
    daemons: Literal["stop", "keep"]

class _WithTimeout(_Options, total=False):
    timeout: float | None

class _WithInput(_WithTimeout, total=False):
    input: str | bytes | bytearray | memoryview | None

class _ForRun(_WithInput, total=False):
    capture_output: bool
    check: bool

class _Completed(CompletedProcess[_Output]):
    leftovers: tuple[Leftover, ...]

# Each set of overloads is for text, for bytes, and for what can be either.
class Popen(subprocess.Popen[AnyStr]):
    @property
    def leftovers(self) -> tuple[Leftover, ...]: ...
    @overload
    def __init__(
        self: Popen[str],
        args: _Args,
        *,
        text: Literal[True],
        encoding: str | None = None,
        errors: str | None = None,
        **kwargs: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self: Popen[str],
        args: _Args,
        *,
        universal_newlines: Literal[True],
        encoding: str | None = None,
        **kwargs: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self: Popen[str],
        args: _Args,
        *,
        encoding: str,
        errors: str | None = None,
        **kwargs: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self: Popen[bytes],
        args: _Args,
        *,
        text: Literal[False] | None = None,
        **kwargs: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self: Popen[Any],
        args: _Args,
        *more: Any,
        text: bool | None = None,
        universal_newlines: bool | None = None,
        encoding: str | None = None,
        errors: str | None = None,
        **kwargs: Unpack[_Options],
    ) -> None: ...

@overload
def run(
    args: _Args,
    *,
    text: Literal[True],
    encoding: str | None = None,
    errors: str | None = None,
    **kwargs: Unpack[_ForRun],
) -> _Completed[str]: ...
@overload
def run(
    args: _Args,
    *,
    universal_newlines: Literal[True],
    encoding: str | None = None,
    **kwargs: Unpack[_ForRun],
) -> _Completed[str]: ...
@overload
def run(
    args: _Args, *, encoding: str, errors: str | None = None, **kwargs: Unpack[_ForRun]
) -> _Completed[str]: ...
@overload
def run(
    args: _Args, *, text: Literal[False] | None = None, **kwargs: Unpack[_ForRun]
) -> _Completed[bytes]: ...
@overload
def run(
    args: _Args,
    *more: Any,
    text: bool | None = None,
    universal_newlines: bool | None = None,
    encoding: str | None = None,
    errors: str | None = None,
    **kwargs: Unpack[_ForRun],
) -> _Completed[Any]: ...
@overload
def check_output(
    args: _Args,
    *,
    text: Literal[True],
    encoding: str | None = None,
    errors: str | None = None,
    **kwargs: Unpack[_WithInput],
) -> str: ...
@overload
def check_output(
    args: _Args,
    *,
    universal_newlines: Literal[True],
    encoding: str | None = None,
    **kwargs: Unpack[_WithInput],
) -> str: ...
@overload
def check_output(
    args: _Args, *, encoding: str, errors: str | None = None, **kwargs: Unpack[_WithInput]
) -> str: ...
@overload
def check_output(
    args: _Args, *, text: Literal[False] | None = None, **kwargs: Unpack[_WithInput]
) -> bytes: ...
@overload
def check_output(
    args: _Args,
    *more: Any,
    text: bool | None = None,
    universal_newlines: bool | None = None,
    encoding: str | None = None,
    errors: str | None = None,
    **kwargs: Unpack[_WithInput],
) -> Any: ...
def call(
    args: _Args,
    *more: Any,
    text: bool | None = None,
    universal_newlines: bool | None = None,
    encoding: str | None = None,
    errors: str | None = None,
    **kwargs: Unpack[_WithTimeout],
) -> int: ...
def check_call(
    args: _Args,
    *more: Any,
    text: bool | None = None,
    universal_newlines: bool | None = None,
    encoding: str | None = None,
    errors: str | None = None,
    **kwargs: Unpack[_WithTimeout],
) -> int: ...
