"""The bytes of a version, whose SHA-256 is its digest.

A one-file package without dependencies is stored as its source. Any other version is stored as a
*bundle*, which holds its files and its lock:

    %supervisor bundle 1
    %file 27 "__init__.py"
    ...27 bytes, and a newline...
    %executable 10 "bin/run"
    ...
    %lock 512
    ...

Unlike tar and zip, the format has no times, owners or options. So the same files and lock give the
same bytes on every machine, and a bundle of text can be read and compared as text. No Python source
can begin with `%`, which tells the two forms apart.

Digests depend on this format, so it must never change. A later one gets another first line.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from supervisor._common.checks import invalid

MAGIC = b"%supervisor bundle 1\n"
# What a bundle calls the source of a one-file package, whose own name is no part of the version.
SCRIPT = "package.py"
INIT = "__init__.py"

_HEADING = re.compile(rb'%(file|executable|lock) (\d{1,10})(?: (".*"))?\n')


@dataclass(frozen=True)
class Contents:
    """What a version holds. `files` are by their paths inside the package."""

    files: dict[str, bytes]
    executables: frozenset[str] = frozenset()
    lock: bytes | None = None

    @property
    def is_folder(self) -> bool:
        return INIT in self.files

    def encode(self) -> bytes:
        if not self.is_folder and self.lock is None:
            return self.files[SCRIPT]
        parts = [MAGIC]
        for path, data in sorted(self.files.items()):
            kind = "executable" if path in self.executables else "file"
            parts += [f"%{kind} {len(data)} {json.dumps(path)}\n".encode(), data, b"\n"]
        if self.lock is not None:
            parts += [b"%%lock %d\n" % len(self.lock), self.lock, b"\n"]
        return b"".join(parts)


def is_bundle(version: bytes) -> bool:
    return version.startswith(MAGIC)


def is_text(path: str, data: bytes) -> bool:
    """Whether to show a file's lines. A Python source may declare an encoding other than UTF-8."""
    try:
        return path.endswith(".py") or "\0" not in data.decode()
    except UnicodeDecodeError:
        return False


def decode(version: bytes) -> Contents:
    """Raises `INVALID_ARGUMENT` for a bundle that `Contents.encode` would not have written."""
    if not is_bundle(version):
        return Contents({SCRIPT: version})
    files, executables, lock = {}, set(), None
    try:
        for kind, path, data in _entries(version):
            if kind == b"lock":
                lock = data
            else:
                files[path] = data
            if kind == b"executable":
                executables.add(path)
        contents = Contents(files, frozenset(executables), lock)
        if not (contents.is_folder or files.keys() == {SCRIPT}):
            raise ValueError(f"it has no {INIT}")
        _check_paths(files)
        if contents.encode() != version:
            raise ValueError("its entries are out of order, or do not have their stated sizes")
    except ValueError as error:
        raise invalid(f"The bundle is damaged: {error}. Stage the package's folder.") from None
    return contents


def _entries(bundle: bytes) -> Iterator[tuple[bytes, str, bytes]]:
    position = len(MAGIC)
    while position < len(bundle):
        heading = _HEADING.match(bundle, position)
        if heading is None:
            raise ValueError(f"no entry begins at byte {position}")
        end = heading.end() + int(heading[2])
        yield heading[1], json.loads(heading[3] or b'""'), bundle[heading.end() : end]
        position = end + 1


def _check_paths(files: dict[str, bytes]) -> None:
    """A bundle may come from anywhere, and unpacking it must write only inside its folder."""
    for path in files:
        on_disk = path.encode(errors="surrogateescape")  # its failure is a ValueError too
        if b"\0" in on_disk or not {b"", b".", b".."}.isdisjoint(on_disk.split(b"/")):
            raise ValueError(f"{path!r} is no path inside a folder")
