import subprocess
from subprocess import (
    DEVNULL,
    PIPE,
    STDOUT,
    CalledProcessError,
    CompletedProcess,
    SubprocessError,
    TimeoutExpired,
    call,
    check_call,
    check_output,
    getoutput,
    getstatusoutput,
)
from subprocess import list2cmdline as list2cmdline
from typing import Any, AnyStr, Literal, TypeVar, overload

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

class Popen(subprocess.Popen[AnyStr]):
    leftovers: tuple[Leftover, ...]
    @overload
    def __init__(
        self: Popen[str], args: Any, *more: Any, text: Literal[True], **kwargs: Any
    ) -> None: ...
    @overload
    def __init__(self: Popen[str], args: Any, *more: Any, encoding: str, **kwargs: Any) -> None: ...
    @overload
    def __init__(self: Popen[Any], args: Any, *more: Any, **kwargs: Any) -> None: ...

class _Completed(CompletedProcess[_Output]):
    leftovers: tuple[Leftover, ...]

@overload
def run(args: Any, *more: Any, text: Literal[True], **kwargs: Any) -> _Completed[str]: ...
@overload
def run(args: Any, *more: Any, encoding: str, **kwargs: Any) -> _Completed[str]: ...
@overload
def run(args: Any, *more: Any, **kwargs: Any) -> _Completed[Any]: ...
