"""Reaches a file's folder without following a symlink.

These tools are not confined, while a confined job may be changing the workspace. It could put a
symlink in place of a folder after the path was checked. So the path is resolved once, each folder
on it is opened from its parent's descriptor, and the file is only ever named from the last one.
"""

import contextlib
import errno
import fcntl
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import trio

from supervisor.errors import SupervisorError

from .protected import check_folder

_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_LOCK_SECONDS = 30
_POLL_SECONDS = 0.01


@dataclass(frozen=True)
class Folder:
    descriptor: int
    path: Path  # from the workspace
    workspace_descriptor: int

    def is_in_place(self) -> bool:
        """Whether its path still leads to it. A descriptor follows a folder that is moved."""
        with contextlib.ExitStack() as stack:
            try:
                found = _descend(stack, self.workspace_descriptor, self.path, create=False)
            except (FileNotFoundError, SupervisorError):
                return False
            return os.path.sameopenfile(found, self.descriptor)


@contextlib.contextmanager
def locked_folder(workspace: Path, path: Path, *, create: bool) -> Iterator[Folder]:
    """Opens a folder, while other changes wait. If the block fails, new folders are removed."""
    with contextlib.ExitStack() as stack:
        root = os.open(workspace, _FLAGS)
        stack.callback(os.close, root)
        _lock(root)
        yield Folder(_descend(stack, root, path, create=create), path, root)


def _lock(workspace: int) -> None:
    """A lock of the kernel's also holds between two workers, as during a promotion."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        trio.from_thread.check_cancelled()
        try:
            return fcntl.flock(workspace, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(_POLL_SECONDS)
    message = f"Another process has held a flock on the workspace's folder for {_LOCK_SECONDS} s."
    raise SupervisorError("BUSY", message)


def _descend(stack: contextlib.ExitStack, folder: int, path: Path, *, create: bool) -> int:
    reached = Path()
    check_folder(folder, reached)
    for name in path.parts:
        reached /= name
        if create:
            with contextlib.suppress(FileExistsError):
                stack.enter_context(_new_folder(folder, name))
        try:
            folder = os.open(name, _FLAGS, dir_fd=folder)
        except OSError as error:
            if error.errno not in (errno.ENOTDIR, errno.ELOOP):
                raise
            message = f"{str(reached)!r} is not a folder, or has just been replaced."
            raise SupervisorError("INVALID_ARGUMENT", message) from None
        stack.callback(os.close, folder)
        check_folder(folder, reached)
    return folder


@contextlib.contextmanager
def _new_folder(parent: int, name: str) -> Iterator[None]:
    os.mkdir(name, dir_fd=parent)
    try:
        yield
    except BaseException:
        with contextlib.suppress(OSError):  # someone else has put something in it
            os.rmdir(name, dir_fd=parent)
        raise
