"""Reads the source of a package or a contract, and puts it in the form in which it is stored."""

import codecs
import os
import re
import stat

from supervisor._common import codes
from supervisor._common.limits import SOURCE_BYTES
from supervisor._common.names import check_name
from supervisor._common.paths import expand_home
from supervisor.errors import SupervisorError


def _check_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise SupervisorError(
            codes.INVALID_ARGUMENT, f"Give a file's path, not {type(path).__name__}."
        )


def name_for(path: str | os.PathLike[str], name: str | None) -> str:
    _check_path(path)
    if name is not None:
        return check_name("package", name)
    if os.path.isdir(folder := expand_home(path)):
        own_name = os.path.basename(os.path.abspath(folder))
        return check_name("package", own_name, "Rename the folder, or give a name (--name).")
    stem = os.path.splitext(os.path.basename(path))[0]
    advice = "Name its folder instead" if stem == "__init__" else "Rename the file"
    return check_name("package", stem, f"{advice}, or give a name (--name).")


def read_source(path: str | os.PathLike[str]) -> bytes:
    """A file's bytes, in the one form in which a program is stored."""
    return normalise(read_file(path, SOURCE_BYTES))


def read_file(path: str | os.PathLike[str], limit: int, wanted: str = "a .py file") -> bytes:
    """At most one byte more than the limit, which is enough to refuse it."""
    _check_path(path)
    try:
        with open(expand_home(path), "rb", opener=_open_without_waiting) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise OSError(0, "it is not a regular file")
            return file.read(limit + 1)
    except ValueError as error:
        raise SupervisorError(codes.INVALID_ARGUMENT, f"{path!r} is not a path: {error}.") from None
    except OSError as error:
        code = codes.NOT_FOUND if isinstance(error, FileNotFoundError) else codes.INVALID_ARGUMENT
        message = f"Cannot read {os.fspath(path)!r}: {error.strerror}. Name {wanted}."
        raise SupervisorError(code, message) from None


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)  # or a FIFO would hang it


def normalise(data: bytes, what: str = "The source") -> bytes:
    """Drop a BOM and make every line end LF, as Python reads it, so one program has one digest."""
    if len(data) > SOURCE_BYTES:
        message = f"{what} is over the limit of {SOURCE_BYTES} bytes. Move its data out of it."
        raise SupervisorError(codes.TOO_LARGE, message)
    if b"\0" in data:
        message = f"{what} is UTF-16 or binary, which Python cannot run. Save it as UTF-8."
        raise SupervisorError(codes.INVALID_ARGUMENT, message)
    return re.sub(rb"\r\n?", b"\n", data.removeprefix(codecs.BOM_UTF8))


def decode_source(source: bytes, name: str) -> str:
    """Decode it as Python would: by its coding line, or else as UTF-8."""
    import importlib.util  # on use, to keep the client quick to import

    try:
        return importlib.util.decode_source(source)
    except (UnicodeDecodeError, SyntaxError) as error:
        # A bad byte in the first two lines is met while Python looks for a coding line.
        bad = error if isinstance(error, UnicodeDecodeError) else error.__context__
        if not isinstance(bad, UnicodeDecodeError):
            raise
        offset = source.find(bad.object) + bad.start
        line = source.count(b"\n", 0, offset) + 1
        message = f"Line {line} of {name} is not {bad.encoding.upper()} text. Save it as UTF-8."
        raise SupervisorError(codes.INVALID_ARGUMENT, message) from None
