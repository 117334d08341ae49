"""Reads a folder package from the disk, and writes one back for a worker to import.

A version must be the same on every machine that has the same files. So reading heeds only the
folder's own `.gitignore` files, and not git's other lists. It keeps no times, owners or empty
folders, and of a file's mode only whether it is executable. A link is stored as what it leads to.
"""

import fnmatch
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from supervisor._common import codes
from supervisor._common.bundle import INIT, Contents
from supervisor._common.checks import invalid
from supervisor._common.gitignore import Rule, is_ignored, read_rules
from supervisor._common.limits import FOLDER_BYTES, FOLDER_ENTRIES
from supervisor._common.manifest import PYPROJECT
from supervisor._common.source import normalise
from supervisor.errors import SupervisorError

_GITIGNORE = ".gitignore"
# Caches, version control, and what editors and file managers leave beside a file.
_CLUTTER = (
    *("__pycache__", "*.pyc", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis"),
    *(".tox", ".nox", ".cache", ".ipynb_checkpoints", ".git", ".hg", ".svn", ".jj"),
    *(".DS_Store", "._*", ".*.sw?", ".#*", "#*#", "*~"),
)
# A folder that holds one of these is a virtual environment, a cache, or a state folder of ours.
_MARKERS = (["pyvenv.cfg"], ["conda-meta"], ["CACHEDIR.TAG"], ["state.db", "presence"])


@dataclass(frozen=True)
class _Subfolder:
    path: str  # inside the package: empty, or ending in a slash
    real_paths: tuple[str, ...]  # of the folders from the package's own down to this one
    ignores: tuple[Rule, ...]  # of each `.gitignore` that applies, from the outermost to this one


class FolderReader:
    """Links may lead anywhere inside `boundary`, which by default is the folder itself."""

    def __init__(self, root: str, boundary: str | None = None) -> None:
        self.left_out: list[str] = []
        self._root = root
        self._boundary = os.path.join(os.path.realpath(boundary or root), "")
        self._files: dict[str, bytes] = {}
        self._executables: set[str] = set()
        self._entries = self._size = 0

    def read(self) -> Contents:
        if not os.path.isfile(os.path.join(self._root, INIT)):
            raise invalid(
                f"{self._root} has no {INIT}, so it is not a package. Name the folder that has "
                "one, or a .py file."
            )
        contents = self.read_all()
        if not contents.is_folder:
            raise invalid(f"The {_GITIGNORE} of {self._root} names its {INIT}, which it needs.")
        return contents

    def read_all(self) -> Contents:
        """Whether or not the folder is a package."""
        pending = [_Subfolder("", (os.path.realpath(self._root),), ())]
        with self._reporting_errors():
            while pending:
                pending += self._read_subfolder(pending.pop())
        self.left_out.sort()
        return Contents(self._files, frozenset(self._executables))

    def read_one(self, name: str) -> Contents:
        path = os.path.join(self._root, name)
        with self._reporting_errors():
            if not stat.S_ISREG(os.stat(path).st_mode):
                raise invalid(f"{path} is neither a file nor a folder.")
            self._read_file(name, path)
        return Contents(self._files, frozenset(self._executables))

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            where = error.filename or self._root
            raise invalid(f"Cannot read {where}: {error.strerror}.") from None

    def _read_subfolder(self, folder: _Subfolder) -> list[_Subfolder]:
        """Read its files, and return the folders in it."""
        here, ignores, found = folder.real_paths[-1], folder.ignores, []
        # Like git, follow no link to a list of patterns.
        if os.path.isfile(patterns := os.path.join(here, _GITIGNORE)) and not os.path.islink(
            patterns
        ):
            ignores = (*ignores, *read_rules(patterns, folder.path))
        for entry in _entries_of(here):
            # The same name on every machine, whatever its locale.
            path = folder.path + os.fsencode(entry.name).decode(errors="surrogateescape")
            is_folder = os.path.isdir(entry.path)
            shown = f"{path}/" if is_folder else path
            if _is_clutter(entry) or is_ignored(ignores, path, is_folder):
                self.left_out.append(shown)
                continue
            self._count(entries=1)
            real_path = self._target(entry, path) if entry.is_symlink() else entry.path
            if is_folder and real_path in folder.real_paths:
                raise invalid(
                    f"In {self._root}, {path} leads to a folder that holds it. Remove it."
                )
            if is_folder:
                found.append(_Subfolder(shown, (*folder.real_paths, real_path), ignores))
            elif entry.is_file():
                self._read_file(path, real_path)
            else:  # a socket or a named pipe
                self.left_out.append(shown)
        return found

    def _target(self, link: os.DirEntry[str], path: str) -> str:
        target = os.path.realpath(link.path)
        if not os.path.join(target, "").startswith(self._boundary):
            problem = f"leads outside the folder, to {target}. A version holds all that it runs"
        elif not os.path.exists(target):
            problem = "leads nowhere"
        else:
            return target
        raise invalid(
            f"In {self._root}, the link {path} {problem}. Replace it with a copy, or name it in "
            f"the folder's {_GITIGNORE}."
        )

    def _read_file(self, path: str, real_path: str) -> None:
        with open(real_path, "rb") as file:
            status = os.fstat(file.fileno())
            self._count(size=status.st_size, path=path)
            data = file.read()
        # Python, TOML and git read every kind of line end alike. A data file is kept as it is.
        if path.endswith(".py") or os.path.basename(path) in (PYPROJECT, _GITIGNORE):
            data = normalise(data, f"In {self._root}, {path}")
        self._files[path] = data
        if status.st_mode & stat.S_IXUSR:
            self._executables.add(path)

    def _count(self, *, entries: int = 0, size: int = 0, path: str = "") -> None:
        self._entries += entries
        self._size += size
        if self._entries > FOLDER_ENTRIES:
            excess = f"more than {FOLDER_ENTRIES} files and folders"
        elif self._size > FOLDER_BYTES:
            excess = f"more than {FOLDER_BYTES >> 20} MiB, counting the {size} bytes of {path}"
        else:
            return
        raise SupervisorError(
            codes.TOO_LARGE,
            f"{self._root} holds {excess}, and that is the limit. Name what the package does not "
            f"need in its {_GITIGNORE}, and keep large data in the workspace.",
        )


def _entries_of(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted(entries, key=lambda entry: entry.name)


def _is_clutter(entry: os.DirEntry[str]) -> bool:
    return any(fnmatch.fnmatchcase(entry.name, pattern) for pattern in _CLUTTER) or (
        os.path.isdir(entry.path)
        and any(all(os.path.exists(f"{entry.path}/{n}") for n in names) for names in _MARKERS)
    )


def unpack(contents: Contents, folder: str) -> None:
    """Write the files into a new folder. They are read-only, since no change to one would last."""
    os.mkdir(folder)
    for path, data in contents.files.items():
        target = os.path.join(os.fsencode(folder), path.encode(errors="surrogateescape"))
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with open(target, "xb") as file:
            file.write(data)
            os.fchmod(file.fileno(), 0o555 if path in contents.executables else 0o444)


def remove_tree(folder: str | os.PathLike[str]) -> None:
    """Remove as much as possible, even folders that a package or a test has made unreadable."""
    with suppress(RecursionError):  # older Pythons cannot walk a very deep tree
        for parent, names, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in names):
                with suppress(OSError):
                    if not os.path.islink(path):
                        os.chmod(path, 0o700)
        shutil.rmtree(folder, ignore_errors=True)
