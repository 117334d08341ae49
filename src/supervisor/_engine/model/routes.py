"""Resolves a path as the kernel does, and keeps each entry that it passes on the way."""

import errno
import os
import stat
from posixpath import dirname, join
from typing import NamedTuple

from supervisor._engine.model.signals import raise_if_from_handler

_MAX_LINKS = 40  # as in the kernel


class Route(NamedTuple):
    """How a path resolves, as far as it does."""

    entries: dict[bytes, bool]  # the real path of each that it passes, and whether that is a link
    end: bytes
    error: int  # an errno, if it does not get past `end`


def route_of(path: bytes) -> Route:
    entries: dict[bytes, bool] = {}
    current, names, links = b"/", path.split(b"/")[::-1], 0
    while names:
        if (name := names.pop()) in (b"", b".", b".."):
            current = dirname(current) if name == b".." else current
            continue
        entry = join(current, name)
        try:
            entries[entry] = stat.S_ISLNK(os.lstat(entry).st_mode)
            target = os.readlink(entry) if entries[entry] else None
        except OSError as error:
            raise_if_from_handler(error)
            return Route(entries, entry, error.errno or errno.EIO)
        if target is None:
            current = entry
        elif (links := links + 1) > _MAX_LINKS:
            return Route(entries, entry, errno.ELOOP)
        else:
            current = b"/" if target.startswith(b"/") else current
            names += target.split(b"/")[::-1]
    return Route(entries, current, 0)


def entries_of(routes: list[Route]) -> dict[bytes, bool]:
    return {entry: is_link for route in routes for entry, is_link in route.entries.items()}
