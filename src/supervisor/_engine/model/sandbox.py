"""What a caller may ask of a sandbox, and the form in which that travels to a keeper."""

import os
from collections.abc import Collection
from typing import NamedTuple

from supervisor._common.checks import invalid
from supervisor._engine.model.paths import os_bytes
from supervisor._frozen import Frozen
from supervisor._keeper import messages
from supervisor._result import EnforcedSandbox

MAX_PATHS = 200
# The versions of Landlock that first confine signals, and sockets that have a path.
LANDLOCK_NEEDED, LANDLOCK_FOR_SOCKETS = 6, 9


class Sandbox(Frozen):
    """Confines a command. Pass one as the option `sandbox`.

    The command can read what its user can, but write only to `write` and to a private `/tmp`. It
    cannot reach other processes, their sockets or any runtime's state, or gain rights. Its network
    is a separate option. If the kernel cannot enforce all this, the command does not run.

    A path covers all that is under it, and the longest path that covers a file decides. It may be
    relative, or begin with `~`.

    ```python
    sandbox = Sandbox(write=["."], read_only=[".git"], hide=["~/.ssh"])
    await runner.exec(["make", "test"], sandbox=sandbox, network="loopback")
    ```

    Attributes:
        write: The files and folders that it may change. Each must exist.
        read_only: Those that it may read, but not change, move or remove.
        hide: Those that look empty to it, and that it cannot change, move or remove.
        temp: A folder to serve as its `/tmp`, so that several commands can share one. By default
            it gets a new one in memory, which goes when it does.
    """

    write: Collection[str | os.PathLike[str]] = ()
    read_only: Collection[str | os.PathLike[str]] = ()
    hide: Collection[str | os.PathLike[str]] = ()
    temp: str | os.PathLike[str] | None = None


class Policy(NamedTuple):
    """A `Sandbox` that has been checked. Its paths mean nothing until a machine resolves them."""

    write: tuple[bytes, ...]
    read_only: tuple[bytes, ...]
    hide: tuple[bytes, ...]
    temp: bytes | None

    def with_paths_of(self, other: "Policy") -> "Policy":
        return self._replace(
            read_only=self.read_only + other.read_only, hide=self.hide + other.hide
        )


class Layout(NamedTuple):
    """A policy on this machine, with real paths."""

    strings: tuple[bytes, ...]  # as `c/protocol.h` has them
    write: tuple[bytes, ...]
    read_only: tuple[bytes, ...]
    hide: tuple[bytes, ...]
    temp: bytes  # where the command finds its temporary folder
    landlock: int

    @property
    def refuses_sockets(self) -> bool:
        return self.landlock >= LANDLOCK_FOR_SOCKETS

    @property
    def flags(self) -> int:
        return messages.REFUSE_SOCKETS * self.refuses_sockets

    def enforced(self) -> EnforcedSandbox:
        """A keeper starts no program unless it has set up all of this."""
        return EnforcedSandbox(
            write=tuple(map(os.fsdecode, self.write)),
            read_only=tuple(map(os.fsdecode, self.read_only)),
            hide=tuple(map(os.fsdecode, self.hide)),
            temp=os.fsdecode(self.temp),
            sockets="refused" if self.refuses_sockets else "known_folders_hidden",
            landlock=self.landlock,
        )


def checked_sandbox(name: str, sandbox: object) -> Policy | None:
    if sandbox is None:
        return None
    if not isinstance(sandbox, Sandbox):
        raise invalid(f"{name} must be a Sandbox, such as Sandbox(write=['.']), not {sandbox!r}.")
    lists = {"write": sandbox.write, "read_only": sandbox.read_only, "hide": sandbox.hide}
    for field, paths in lists.items():
        if isinstance(paths, str | bytes) or not isinstance(paths, Collection):
            raise invalid(f"A sandbox's {field} must be a list of paths, not {paths!r}.")
    if (count := sum(map(len, lists.values()))) > MAX_PATHS:
        raise invalid(f"A sandbox has at most {MAX_PATHS} paths, not {count}. Name their folders.")
    write, read_only, hide = (tuple(_path(each, path) for path in lists[each]) for each in lists)
    temp = None if sandbox.temp is None else _path("temp", sandbox.temp)
    return Policy(write, read_only, hide, temp)


def _path(field: str, path: object) -> bytes:
    if not (encoded := os_bytes(f"A path in a sandbox's {field}", path)):
        raise invalid(f"A path in a sandbox's {field} is empty.")
    return encoded
