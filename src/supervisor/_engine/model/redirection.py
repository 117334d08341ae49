"""Checks the options `stdin`, `stdout`, `stderr` and `pass_fds`, and what they rule out."""

import os
import sys
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, Protocol

from supervisor._common.checks import invalid
from supervisor._engine.model.paths import absolute, os_bytes
from supervisor._engine.model.signals import raise_if_from_handler, suppress
from supervisor._keeper.messages import MAX_PASSED

NAMES = ("stdin", "stdout", "stderr")
OPTIONS = frozenset({*NAMES, "pass_fds"})

_FOR_CONSTANT_OF_SUBPROCESS = {-1: "'capture' or `input`", -2: "merge_stderr=True", -3: "'null'"}


class HasFileno(Protocol):
    def fileno(self) -> int: ...


class Redirect(NamedTuple):
    """Where one of a command's descriptors leads."""

    kind: Literal["usual", "tee", "null", "path", "fd"] = "usual"
    path: bytes = b""
    fd: int = -1  # of the host; for "tee", where the output is shown
    identity: tuple[int, int] = (0, 0)  # of the file that `fd` had when the caller passed it

    @property
    def is_read(self) -> bool:
        return self.kind in ("usual", "tee")

    def is_unchanged(self) -> bool:
        with suppress(OSError):
            return identity_of(self.fd) == self.identity
        return False


class Streams(NamedTuple):
    stdio: tuple[Redirect, Redirect, Redirect]
    passed: tuple[Redirect, ...] = ()

    def has(self, *kinds: str) -> bool:
        return any(redirect.kind in kinds for redirect in self.stdio)


def identity_of(file: int | bytes) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_dev, status.st_ino


def checked_stream(name: str, value: object) -> Redirect:
    number = NAMES.index(name)
    words = ("inherit", "null", "capture", "tee") if number else ("inherit", "null")
    if isinstance(value, os.PathLike):
        return Redirect("path", os_bytes(name, value))
    if isinstance(value, str | bytes) and value not in words:
        raise invalid(
            f"{name} cannot be {value!r}. The words for it are {', '.join(map(repr, words))}. "
            f"For a file, pass a Path{'' if number else ', and for data, `input`'}."
        )
    if value is None or value == "capture":
        return Redirect()
    if value == "null":
        return Redirect("null")
    if value in words:
        return _own_stream(number, is_shown=value == "tee")
    redirect = _descriptor(name, value)
    import fcntl

    if fcntl.fcntl(redirect.fd, fcntl.F_GETFL) & os.O_ACCMODE == (
        os.O_RDONLY if number else os.O_WRONLY
    ):
        raise invalid(f"{name} is not open for {'writing' if number else 'reading'}.")
    if number and hasattr(value, "flush"):
        value.flush()  # what the caller has written comes first
    return redirect


def _own_stream(number: int, *, is_shown: bool) -> Redirect:
    if number and (stream := getattr(sys, NAMES[number], None)):
        with suppress(OSError, ValueError, RuntimeError):  # closed, or in the middle of a write
            stream.flush()
    with suppress(OSError):
        # If the stream was closed, its number may be in use for something private.
        if os.get_inheritable(number):
            return Redirect("tee" if is_shown else "fd", fd=number, identity=identity_of(number))
    return Redirect() if is_shown else Redirect("null")


def _descriptor(name: str, value: Any) -> Redirect:
    if isinstance(value, bool) or not (isinstance(value, int) or hasattr(value, "fileno")):
        raise invalid(f"{name} takes an open file or a descriptor, not {type(value).__name__}.")
    if isinstance(value, int) and name in NAMES and value in _FOR_CONSTANT_OF_SUBPROCESS:
        instead = _FOR_CONSTANT_OF_SUBPROCESS[value]
        raise invalid(f"{name} takes no constant of `subprocess`. Use {instead}.")
    try:
        fd = int(value) if isinstance(value, int) else value.fileno()
        return Redirect("fd", fd=fd, identity=identity_of(fd))
    except (OSError, ValueError, OverflowError) as error:
        raise_if_from_handler(error)
        raise invalid(f"{name} needs an open file descriptor, and {value!r} has none.") from None


def checked_descriptors(name: str, values: object) -> tuple[Redirect, ...]:
    if (
        not isinstance(values, Iterable)
        or isinstance(values, str | bytes)
        or hasattr(values, "read")
    ):
        raise invalid(f"{name} must be a list of descriptors, not {type(values).__name__}.")
    passed = {}
    for value in values:
        redirect = _descriptor(name, value)
        passed[redirect.fd] = redirect
        if redirect.fd < 3:
            raise invalid(f"{name} cannot hold {redirect.fd}. Use {NAMES[redirect.fd]}='inherit'.")
        if len(passed) > MAX_PASSED:
            raise invalid(f"{name} can hold at most {MAX_PASSED} descriptors.")
    return tuple(passed.values())


def take_streams(options: dict[str, Any], base_cwd: bytes | None) -> Streams | None:
    """Remove the four checked options from the others, and refuse any that contradict them."""
    stdin, stdout, stderr = (_anchored(options.pop(name, Redirect()), base_cwd) for name in NAMES)
    streams = Streams((stdin, stdout, stderr), options.pop("pass_fds", ()))
    if contradiction := _contradiction(stdin, stdout, stderr, options):
        raise invalid(contradiction)
    return None if streams == Streams((Redirect(),) * 3) else streams


def _anchored(redirect: Redirect, base_cwd: bytes | None) -> Redirect:
    is_path = redirect.kind == "path"
    return redirect._replace(path=absolute(redirect.path, base_cwd)) if is_path else redirect


def _contradiction(
    stdin: Redirect, stdout: Redirect, stderr: Redirect, options: dict[str, Any]
) -> str | None:
    usual = Redirect()
    if stdin != usual and options.get("input") is not None:
        return "Both stdin and input say what the command reads. Give only one."
    if options.get("pty") and not (stdin == stderr == usual and stdout.is_read):
        return "With pty, all three streams are the terminal. Only stdout='tee' goes with it."
    if options.get("merge_stderr") and stderr != usual:
        return "Both merge_stderr and stderr say where stderr goes. Give only one."
    if options.get("idle_timeout") and not stdout.is_read:
        return "idle_timeout cannot see a stdout that is redirected. Use 'tee' to also show it."
    if not (stdout.is_read or (stderr.is_read and not options.get("merge_stderr"))):
        for name in ("spill", "tail_bytes"):
            if options.get(name) is not None:
                return f"{name} needs output that is captured. Use 'tee' to also show it."
    return None
