"""Content-addressed files, written whole or not at all, and checked at every read.

A source is named `<sha256>.py`, and a bundle `<sha256>.bundle`.
"""

import contextlib
import hashlib
import os
import re
import tempfile
from collections.abc import Iterator

from supervisor._common import codes
from supervisor._common.bundle import is_bundle
from supervisor.errors import SupervisorError

TEMPORARY_PREFIX = ".incoming-"
_STAGE_AGAIN = "Stage the same source again to mend it, or change to another version."


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def path_of(folder: str, digest: str) -> str:
    bundle = os.path.join(folder, f"{digest}.bundle")
    return bundle if os.path.lexists(bundle) else os.path.join(folder, f"{digest}.py")


def kind_of(data: bytes) -> str:
    return "bundle" if is_bundle(data) else "py"


def is_digest(value: object) -> bool:
    return isinstance(value, str) and re.fullmatch(r"[0-9a-f]{64}", value) is not None


def is_digest_prefix(value: object) -> bool:
    """As a person may type one, in either case."""
    return isinstance(value, str) and re.fullmatch(r"[0-9a-fA-F]+", value) is not None


def is_version_name(name: str) -> bool:
    digest, _, kind = name.partition(".")
    return kind in ("py", "bundle") and is_digest(digest)


def digests_in(folder: str) -> set[str]:
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return {name.partition(".")[0] for name in names if is_version_name(name)}


def read(folder: str, digest: str, advice: str = _STAGE_AGAIN) -> bytes:
    """The version's bytes, or `STATE_CORRUPT`. Other failures to read are `UNAVAILABLE`."""
    path = path_of(folder, digest)
    try:
        with open(path, "rb") as file:
            data = file.read()
    except (FileNotFoundError, IsADirectoryError):
        problem = "(or .bundle) is missing"
    except OSError as error:
        raise SupervisorError(codes.UNAVAILABLE, f"Cannot read {path}: {error.strerror}.") from None
    else:
        if digest_of(data) == digest:
            return data
        problem = "no longer matches its digest"
    raise SupervisorError(codes.STATE_CORRUPT, f"The stored file {path} {problem}. {advice}")


def write(folder: str, data: bytes) -> str:
    """Store the bytes durably, and return their digest. Replaces a damaged copy."""
    digest = digest_of(data)
    try:
        read(folder, digest)
    except SupervisorError:
        path = os.path.join(folder, f"{digest}.{kind_of(data)}")
        with replacing(path) as temporary, open(temporary, "wb") as file:
            file.write(data)
            os.fchmod(file.fileno(), 0o444)
    else:
        sync(folder)  # whoever wrote it may have died before this step
    return digest


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """Yields a temporary path, which becomes `path`, synced, if the block succeeds."""
    folder = os.path.dirname(path)
    fd, temporary = tempfile.mkstemp(prefix=TEMPORARY_PREFIX, dir=folder)
    try:
        yield temporary
        os.fsync(fd)
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
    finally:
        os.close(fd)
    sync(folder)


def make_folder(path: str) -> None:
    """Make a private folder and its missing parents, durably."""
    if not os.path.isdir(path):
        parent = os.path.dirname(path)
        make_folder(parent)
        os.makedirs(path, 0o700, exist_ok=True)
        sync(parent)


def sync(folder: str) -> None:
    fd = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
