"""Reads a working tree through a *stand-in*: a temporary git folder that defines no program.

To compare a file, git runs the file's clean filter, and it has no option to prevent that. It also
runs itself in each submodule, under that submodule's configuration. Turning the filters off by name
is not enough, since whoever can write in the workspace could add one a moment later.

So git never sees a repository's own configuration while it reads that repository's files. The
stand-in borrows the objects, has a copy of the index, and is given only the settings listed here.
Every command in it must ignore dirty submodules, which `submodules` then visits by itself.
"""

import contextlib
import dataclasses
import os
import shutil
import stat
from collections.abc import AsyncIterator
from pathlib import Path

import trio

from supervisor.sdk import PartBuilder

from ._shared.limits import MIB
from ._shared.read_only import common_folder, scratch_folder
from .git import Git

_MOST_INDEX_BYTES = 1024 * MIB
# These decide which files count as changed, and how a change is shown. None names a program.
_KEPT_SETTINGS = (
    r"core\.(autocrlf|eol|checkroundtripencoding|filemode|symlinks|ignorecase|trustctime|checkstat)",
    r"core\.(excludesfile|attributesfile|sparsecheckout|sparsecheckoutcone)",
    r"diff\..*\.(binary|funcname|xfuncname)",
    r"index\.sparse",
    r"sparse\.expectfilesoutsideofpatterns",
    r"status\.showuntrackedfiles",
)


@contextlib.asynccontextmanager
async def open_stand_in(git: Git, part: PartBuilder) -> AsyncIterator[Git | None]:
    """Gives `None` if the working tree cannot be read, and `part` then says why."""
    with scratch_folder(git.ctx) as folder:
        yield await _stand_in(git, part, folder)


async def _stand_in(git: Git, part: PartBuilder, folder: Path) -> Git | None:
    if git.top is None or git.git_dir is None:
        part.note("failed", "There is no working tree here, so only commits can be read.")
        return None
    head = await git.head(part)
    object_format = await git.run(part, "rev-parse", "--show-object-format")
    query = ("config", "-z", "--get-regexp", f"^({'|'.join(_KEPT_SETTINGS)})$")
    output = await git.run(part, *query, may_miss=True)
    settings = list(part.split(output, rb"([^\n\0]+)(\n[^\0]*)?\0"))
    common = common_folder(part, git.git_dir)
    if part.broken:
        return None
    try:
        await trio.to_thread.run_sync(_lay_out, folder, git.git_dir, common)
        (folder / "HEAD").write_text(f"{head or 'ref: refs/heads/unborn'}\n")
        (folder / "config").write_bytes(
            b"[core]\nrepositoryFormatVersion = 1\n[extensions]\nobjectFormat = " + object_format
        )
    except OSError as error:
        part.note("failed", f"Cannot copy the repository's index: {error.strerror}.")
        return None
    variables = {
        "GIT_DIR": str(folder),
        "GIT_WORK_TREE": str(git.top),
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CONFIG_COUNT": str(len(settings)),
    }
    for number, (key, value) in enumerate(settings):
        variables[f"GIT_CONFIG_KEY_{number}"] = os.fsdecode(key)
        variables[f"GIT_CONFIG_VALUE_{number}"] = os.fsdecode(value[1:]) if value else "true"
    return dataclasses.replace(git, variables=variables)


def _lay_out(folder: Path, git_dir: Path, common: Path) -> None:
    for name in ("refs", "info", "objects/info"):
        (folder / name).mkdir(parents=True)
    # As an alternate, the repository's store is read, while a new object would go to the stand-in.
    (folder / "borrowed").symlink_to(common / "objects")
    (folder / "objects/info/alternates").write_text("../borrowed\n")
    for name in ("info/exclude", "info/attributes"):
        (folder / name).symlink_to(common / name)
    (folder / "info/sparse-checkout").symlink_to(git_dir / "info/sparse-checkout")
    for shared in git_dir.glob("sharedindex.*"):  # the other half of a split index
        (folder / shared.name).symlink_to(shared)
    with contextlib.suppress(FileNotFoundError):  # there is none until a file is added
        _copy_index(git_dir / "index", folder / "index")


def _copy_index(index: Path, copy: Path) -> None:
    with open(os.open(index, os.O_RDONLY | os.O_NONBLOCK), "rb") as source:
        facts = os.fstat(source.fileno())
        if not stat.S_ISREG(facts.st_mode) or facts.st_size > _MOST_INDEX_BYTES:
            raise OSError(0, "it is not a regular file of at most 1 GiB")
        with copy.open("wb") as target:
            shutil.copyfileobj(source, target)
    # git distrusts the recorded time of a file that is as new as the index, so that must be kept.
    os.utime(copy, ns=(facts.st_atime_ns, facts.st_mtime_ns))
