"""What `serve --http` keeps in the state folder: its bearer token, and its address for `status`."""

import codecs
import contextlib
import json
import os
import re

from supervisor._common import codes
from supervisor._common.location import Location
from supervisor._store import files
from supervisor._store.store import writing
from supervisor.errors import SupervisorError

_TOKEN = re.compile(r"[!-~]{32,1024}")


def token(location: Location) -> str:
    """The stored token, which is made if there is none. A person may have written it."""
    path = location.http_token
    with writing(location):
        if not os.path.lexists(path):
            with files.replacing(path) as temporary, open(temporary, "w") as new:
                new.write(f"{os.urandom(32).hex()}\n")
        elif not os.path.islink(path) and os.stat(path).st_mode & 0o077:
            with contextlib.suppress(OSError):  # it may be a secret that is mounted read-only
                os.chmod(path, 0o600)
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError as error:
        raise SupervisorError(codes.UNAVAILABLE, f"Cannot read {path}: {error.strerror}.") from None
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace").strip()
    if not _TOKEN.fullmatch(text):
        raise SupervisorError(
            codes.INVALID_ARGUMENT,
            f"{path} must hold one token of 32 to 1024 ASCII characters, with no spaces. Delete "
            "the file to have a new one made.",
        )
    return text


def write_address(location: Location, url: str) -> None:
    with (
        writing(location),
        files.replacing(location.http_address) as temporary,
        open(temporary, "w") as file,
    ):
        json.dump({"pid": os.getpid(), "url": url}, file)


def remove_address(location: Location) -> None:
    """As a runtime starts. In a container it may have the very pid that the last one had."""
    with contextlib.suppress(OSError):
        os.unlink(location.http_address)


def read_address(location: Location, runtime_pid: int) -> str | None:
    with contextlib.suppress(OSError, ValueError, RecursionError):
        with open(location.http_address, "rb") as file:
            document = json.load(file)
        match document:
            case {"pid": pid, "url": str(url)} if pid == runtime_pid:
                return url
    return None
