"""Reads a file, and puts a new one in its place in a single step.

The new file is written in full and synced before it takes the name. So a reader, a full disk or a
crash finds the old file or the new one, and never a part of either.
"""

import contextlib
import errno
import os
import secrets
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import trio

from supervisor.errors import SupervisorError

from .folders import Folder
from .text import MOST_BYTES, check_size

_SET_ID = stat.S_ISUID | stat.S_ISGID
_ACL = "system.posix_acl_access"
# These vouch for the old content, or give rights to it.
_NOT_COPIED = ("security.capability", "security.ima", "security.evm")


@dataclass(frozen=True)
class Original:
    data: bytes
    status: os.stat_result
    attributes: dict[str, bytes]


def read_original(folder: Folder, path: Path) -> Original | None:
    """The file as it is now, or `None` if there is none. It refuses one that may not be changed."""
    try:
        # Opening a pipe or a device can have effects, which O_PATH does not.
        handle = os.open(path.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder.descriptor)
    except FileNotFoundError:
        return None
    try:
        status, same_file = os.fstat(handle), f"/proc/self/fd/{handle}"
        if not stat.S_ISREG(status.st_mode):
            kinds = {stat.S_IFDIR: "a folder", stat.S_IFLNK: "a symlink that loops or is new"}
            kind = kinds.get(stat.S_IFMT(status.st_mode), "a pipe, a socket or a device")
            raise SupervisorError("INVALID_ARGUMENT", f"{str(path)!r} is {kind}. Name a file.")
        # A rename asks only for the right to write the folder, and root may write anything.
        if not (status.st_mode & 0o222 and os.access(same_file, os.W_OK)):
            message = f"{str(path)!r} is read-only ({stat.filemode(status.st_mode)})."
            raise SupervisorError("INVALID_ARGUMENT", message)
        check_size(repr(str(path)), status.st_size)
        with open(same_file, "rb") as file:
            return Original(file.read(MOST_BYTES + 1), status, _attributes(file.fileno()))
    finally:
        os.close(handle)


def replace_file(folder: Folder, path: Path, original: Original | None, data: bytes) -> list[str]:
    """Gives `path` the content `data`, if it is still `original`. Returns what was not kept."""
    here, temporary = folder.descriptor, f".supervisor-{secrets.token_hex(8)}.tmp"
    # A private file's text must not be readable on the way. For a new file, the umask decides.
    descriptor, is_named = _create(here, temporary, 0o600 if original else 0o666)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            notes = _copy_metadata(original, descriptor) if original else []
            os.fsync(descriptor)
            if not is_named:
                os.link(f"/proc/self/fd/{descriptor}", temporary, dst_dir_fd=here)
        trio.from_thread.check_cancelled()
        if not (folder.is_in_place() and _is_unchanged(folder, path, original)):
            _refuse_as_changed(path)
        if original or not _link_as_new(here, temporary, path):
            os.rename(temporary, path.name, src_dir_fd=here, dst_dir_fd=here)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary, dir_fd=here)
    with contextlib.suppress(OSError):  # the change is made, and not every folder can be synced
        os.fsync(here)
    return notes


def _create(folder: int, name: str, mode: int) -> tuple[int, bool]:
    """A new file, and whether it has its name yet. One without a name is gone if we are killed."""
    try:
        return os.open(".", os.O_WRONLY | os.O_TMPFILE, mode, dir_fd=folder), False
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
    return os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), True


def _link_as_new(folder: int, temporary: str, path: Path) -> bool:
    """Unlike a rename, this never replaces a file. It is false where there are no hard links."""
    try:
        os.link(temporary, path.name, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
    except FileExistsError:
        _refuse_as_changed(path)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EOPNOTSUPP):
            raise
        return False
    return True


def _is_unchanged(folder: Folder, path: Path, original: Original | None) -> bool:
    now = read_original(folder, path)
    if now is None or original is None:
        return now is original
    # The times are too coarse to be trusted alone. They come last, to be close to the rename.
    return now.data == original.data and _stamp(original.status) == _stamp(
        os.lstat(path.name, dir_fd=folder.descriptor)
    )


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_mode, status.st_size, status.st_ctime_ns


def _refuse_as_changed(path: Path) -> NoReturn:
    message = f"Something else changed or moved {str(path)!r} during this call. Read it again."
    raise SupervisorError("CONFLICT", message)


def _attributes(descriptor: int) -> dict[str, bytes]:
    try:
        names = os.listxattr(descriptor)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        return {}
    return {name: os.getxattr(descriptor, name) for name in names}


def _copy_metadata(original: Original, descriptor: int) -> list[str]:
    old = original.status
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):  # one may be allowed alone
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, group)
    with contextlib.suppress(OSError):  # the folder's default, which the old file may not have
        os.removexattr(descriptor, _ACL)
    for name, value in original.attributes.items():
        if name not in _NOT_COPIED:
            with contextlib.suppress(OSError):
                os.setxattr(descriptor, name, value)
    # The kernel too drops these two bits when an ordinary user writes to a file.
    mode = stat.S_IMODE(old.st_mode) & ~_SET_ID
    if stat.S_IMODE(os.fstat(descriptor).st_mode) != mode:
        os.fchmod(descriptor, mode)
    return _losses(original, os.fstat(descriptor), _attributes(descriptor))


def _losses(original: Original, new: os.stat_result, attributes: dict[str, bytes]) -> list[str]:
    old, notes = original.status, []
    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        notes.append(f"The owner was {old.st_uid}:{old.st_gid}, and is {new.st_uid}:{new.st_gid}.")
    if new.st_mode != old.st_mode:
        was, now = stat.filemode(old.st_mode), stat.filemode(new.st_mode)
        notes.append(f"The mode was {was}, and is {now}.")
    if lost := [name for name, kept in original.attributes.items() if attributes.get(name) != kept]:
        notes.append(f"These extended attributes were not kept: {lost}.")
    if old.st_nlink > 1:
        notes.append("The file had other hard links, which still have the old content.")
    return notes
