"""Turns what package code raised into an error for its author, without our own stack frames."""

import errno
import os
import traceback

import trio

import supervisor
from supervisor._common import codes
from supervisor._common.frames import frame
from supervisor._common.limits import abridged
from supervisor._common.outcomes import NothingDone
from supervisor._worker.protocol import Blame, Fault, LoadFailed, encode
from supervisor._worker.settings_class import WrongSettings
from supervisor.errors import SupervisorError

_INTERNAL_FOLDERS = tuple(os.path.join(package.__path__[0], "") for package in (supervisor, trio))
_TRACEBACK_CHARACTERS = 8000
_SHORTAGES = ("EMFILE", "ENFILE", "ENOMEM", "EAGAIN", "ENOSPC", "EDQUOT")
_HOST_CODES = (codes.EXEC_KEEPER_LOST, codes.EXEC_DISPOSED, codes.BUSY)


def call_fault(tool: str, error: BaseException, advice: str = "") -> Fault:
    nothing_done = _says_nothing_done(error)
    error = _unwrap(error)
    if isinstance(error, SupervisorError):
        try:
            fault = Fault.of(error)
            fault.nothing_done = nothing_done
            frame(encode(fault))
            return fault
        except Exception:  # the package built it from things that cannot be sent
            pass
    return Fault.of(SupervisorError(codes.TOOL_FAILED, f"{tool} raised {describe(error)}{advice}"))


def load_failure(step: str, error: BaseException, advice: str) -> LoadFailed:
    error = _unwrap(error)
    if isinstance(error, WrongSettings):
        return LoadFailed(error.message.encode(errors="backslashreplace").decode(), "settings")
    return LoadFailed(f"{step} raised {describe(error)}{advice}", blame_for(error))


def describe(error: BaseException) -> str:
    """One line that names the error, then its traceback without our frames."""
    report = traceback.TracebackException.from_exception(error)
    _drop_internal_frames(report)
    trace = abridged("".join(report.format()).rstrip(), _TRACEBACK_CHARACTERS)
    headline = f"{type(error).__name__}: {report}".partition("\n")[0].removesuffix(": ")
    if isinstance(error, SupervisorError):
        headline = str(report).partition("\n")[0]
    has_more = (
        report.stack or report.__cause__ or isinstance(error, SyntaxError | BaseExceptionGroup)
    )
    text = f"{headline[:1000]}\n{trace}" if has_more else headline[:1000]
    return text.encode(errors="backslashreplace").decode()


def _drop_internal_frames(report: traceback.TracebackException) -> None:
    reports = [report]  # not by recursion, since a retry loop can chain thousands of errors
    for each in reports:
        each.stack[:] = [at for at in each.stack if not at.filename.startswith(_INTERNAL_FOLDERS)]
        reports += filter(None, (each.__cause__, each.__context__, *(each.exceptions or ())))


def _unwrap(error: BaseException) -> BaseException:
    """Take the error out of the group that a nursery put it in. `EXEC_CLEANUP` comes first."""
    if isinstance(error, BaseExceptionGroup):
        error = error.subgroup(_is_cleanup_error) or error
    while isinstance(error, BaseExceptionGroup) and (
        len(error.exceptions) == 1 or not error.split(SupervisorError)[1]
    ):
        error = error.exceptions[0]
    return error


def _says_nothing_done(error: BaseException) -> bool:
    """`NothingDone` counts only alone, since an error beside it may have had an effect."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(_says_nothing_done, error.exceptions))
    return isinstance(error, NothingDone)


def _is_cleanup_error(error: BaseException) -> bool:
    return isinstance(error, SupervisorError) and error.code == codes.EXEC_CLEANUP


def blame_for(error: BaseException) -> Blame:
    if isinstance(error, ImportError):
        return "library"
    if isinstance(error, OSError) and errno.errorcode.get(error.errno or 0) in _SHORTAGES:
        return "host"
    if isinstance(error, RuntimeError) and error.args == ("can't start new thread",):
        return "host"
    if isinstance(error, SupervisorError):
        if error.code in _HOST_CODES or error.details.get("keeper_lost"):
            return "host"
        if error.details.get("errno") in _SHORTAGES:
            return "host"
        if error.code == codes.EXEC_SPAWN:
            # Without an errno, the keeper did not start. A missing program counts as a library.
            return "host" if error.details.get("errno") is None else "library"
    return "package"
