"""Works out the mounts of a sandbox from its policy, and the variables that go with them.

An earlier command may have rearranged any folder that is writable. So two things are guarded:

- A link in such a folder could lead anywhere, so it makes nothing writable and uncovers nothing.
- Every entry on the way to a protected path is *pinned*, or the path could be moved aside. A pin is
  a mount on the entry, which the kernel then refuses to rename or remove. Pins come first, and the
  writable folder's own mount covers them, so files can still be renamed across them.
"""

import enum
import errno
import os
import stat
from collections.abc import Iterator
from posixpath import dirname, join, normpath
from typing import NamedTuple

from supervisor._common import codes
from supervisor._common.checks import invalid
from supervisor._common.location import state_home
from supervisor._engine.model.environment import Changes
from supervisor._engine.model.paths import absolute
from supervisor._engine.model.routes import Route, entries_of, route_of
from supervisor._engine.model.sandbox import LANDLOCK_FOR_SOCKETS, LANDLOCK_NEEDED, Layout, Policy
from supervisor._engine.model.signals import raise_if_from_handler
from supervisor._keeper import linux, messages
from supervisor.errors import ExecError

_SOCKET_FOLDERS = b"/run /var/run /var/snap /nix/var/nix/daemon-socket ~/.gnupg ~/.docker".split()
_SOCKET_VARIABLES = ("XDG_RUNTIME_DIR", "SSH_AUTH_SOCK", "DOCKER_HOST")
# Each with where it is if it is not set, and its place in the temporary folder.
_CACHES = {
    b"XDG_CACHE_HOME": (b".cache", b".cache"),
    b"npm_config_cache": (b".npm", b".cache/npm"),
    b"PIP_CACHE_DIR": (None, b".cache/pip"),
    b"UV_CACHE_DIR": (None, b".cache/uv"),
}


class Access(enum.Enum):
    PRIVATE = enum.auto()  # the sandbox has a writable folder of its own there
    WRITE = enum.auto()
    READ = enum.auto()
    HIDDEN = enum.auto()


class _Rules(dict[bytes, Access]):
    """By real path. The longest one that covers a path decides."""

    # Each with a slash at the end.
    write: tuple[bytes, ...] = ()  # even one that a stricter rule, perhaps a lure, has overridden
    temp: tuple[bytes, ...] = ()  # it is writable too, but only as /tmp

    def access(self, path: bytes) -> Access:
        while path not in self:
            path = dirname(path)
        return self[path]

    def around(self, path: bytes) -> Access:
        return self.access(dirname(path))

    def loose_links(self, route: Route) -> list[bytes]:
        """The links on its way that a command could have made, now or at an earlier time."""
        links = (entry for entry, is_link in route.entries.items() if is_link)
        return [link for link in links if link.startswith(self.write + self.temp)]

    def may_be_a_lure(self, route: Route) -> bool:
        """Whether a command could have led it out of the writable folders, to uncover a secret."""
        is_in_sight = route.end + b"/" in self.write or self.around(route.end) == Access.WRITE
        return bool(self.loose_links(route)) and not is_in_sight

    def enforced(self, routes: list[Route], access: Access) -> tuple[bytes, ...]:
        ends = (route.end for route in routes if not route.error and self[route.end] == access)
        return tuple(dict.fromkeys(ends))


class _Named(NamedTuple):
    """The paths of a policy."""

    write: list[Route]
    read_only: list[Route]
    hide: list[Route]
    temp: list[Route]  # at most one


def lay_out(
    policy: Policy, base: bytes | None, cwd: bytes, programs: list[bytes], env: dict[bytes, bytes]
) -> tuple[Layout, Changes]:
    """`base` is that of relative paths. The changes are for an environment that is inherited."""
    landlock = _landlock_version()
    named = _resolve(policy.with_paths_of(_state_folders()), base)
    if landlock < LANDLOCK_FOR_SOCKETS:
        _hide_known_sockets(named)
    _refuse_unsafe(rules := _rules_of(named), named)
    found = [route for routes in named for route in routes if not route.error]
    named = named._replace(read_only=[r for r in named.read_only if not rules.may_be_a_lure(r)])
    rules = _rules_of(named)

    folder, tmp = route_of(cwd), route_of(b"/tmp").end
    temp_place = _cover_shared_folders(rules, tmp, folder.end)
    if named.temp and rules[temp_place] != Access.PRIVATE:
        raise invalid(f"A sandbox with `temp` cannot also name {os.fsdecode(temp_place)} itself.")
    searched = map(normpath, [*programs, *env.get(b"PATH", b"").split(b":")])
    in_tmp = [route_of(each) for each in searched if each.startswith(tmp + b"/")]
    needed = entries_of([*named.write, *named.read_only, folder, *in_tmp])
    _uncover(rules, needed)

    sources = {temp_place: named.temp[0].end} if named.temp else {}
    mounts = [*_pins(rules, found), *_mounts(rules, needed, sources)]
    if len(mounts) > messages.MAX_MOUNTS:
        raise invalid(f"A sandbox has at most {messages.MAX_MOUNTS} mounts, not {len(mounts)}.")
    layout = Layout(
        (cwd if folder.error else folder.end, *(text for mount in mounts for text in mount)),
        rules.enforced(named.write, Access.WRITE),
        rules.enforced(named.read_only, Access.READ),
        rules.enforced(named.hide, Access.HIDDEN),
        temp_place,
        landlock,
    )
    return layout, _variables(rules, env, temp_place)


def _resolve(policy: Policy, base: bytes | None) -> _Named:
    def routes(paths: tuple[bytes, ...]) -> list[Route]:
        # Always expanded, or a command could unhide ~/.ssh by making a folder with the name `~`.
        return [route_of(absolute(os.path.expanduser(path), base)) for path in paths]

    temp = (policy.temp,) if policy.temp else ()
    return _Named(*map(routes, (policy.write, policy.read_only, policy.hide, temp)))


def _rules_of(named: _Named) -> _Rules:
    if any(route.end == b"/" for route in named.write + named.hide + named.temp):
        raise invalid("A sandbox cannot write to or hide all of /. Name folders in it.")
    rules = _Rules({b"/": Access.READ})
    rules.write = tuple(route.end + b"/" for route in named.write)
    rules.temp = tuple(route.end + b"/" for route in named.temp)
    kinds = {Access.WRITE: named.write, Access.READ: named.read_only, Access.HIDDEN: named.hide}
    for access, routes in kinds.items():  # so the strictest wins for a path that is named twice
        rules |= {route.end: access for route in routes if not route.error}
    return rules


def _cover_shared_folders(rules: _Rules, tmp: bytes, cwd: bytes) -> bytes:
    """Unless the caller wants the real ones. Returns the place for temporary files."""
    if rules.get(tmp) in (None, Access.HIDDEN):
        rules[tmp] = Access.READ if cwd == tmp and tmp not in rules else Access.PRIVATE
    rules.setdefault(b"/dev", Access.HIDDEN)  # the keeper makes one with the harmless devices
    rules.setdefault(b"/dev/shm", Access.PRIVATE)
    return b"/dev/shm" if rules[tmp] == Access.READ else tmp


def _uncover(rules: _Rules, needed: dict[bytes, bool]) -> None:
    """Keep the way to these entries open.

    The whole entry of /tmp comes back, or a write beside a workspace there would seem to succeed.
    """
    for entry, is_link in needed.items():
        is_in_private = rules.get(dirname(entry)) == Access.PRIVATE
        if is_in_private or (is_link and rules.around(entry) == Access.HIDDEN):
            rules.setdefault(entry, Access.READ)


def _landlock_version() -> int:
    version, number = linux.landlock_version()
    if version >= LANDLOCK_NEEDED:
        return version
    if version:
        why = (
            f"this kernel has Landlock {version}, which cannot confine signals. That takes "
            f"Landlock {LANDLOCK_NEEDED}, so upgrade to Linux 6.12 or later"
        )
    elif number == errno.EOPNOTSUPP:
        why = "Landlock is turned off. Add `landlock` to the kernel's `lsm=` parameter, and reboot"
    else:
        why = (
            f"Landlock cannot be used ({os.strerror(number)}). That takes Linux 6.12 or later with "
            "CONFIG_SECURITY_LANDLOCK, and a container profile that allows its calls"
        )
    message = f"The command did not start, because it cannot be confined: {why}."
    raise ExecError(codes.UNSUPPORTED_PLATFORM, message, sandbox="landlock")


def _state_folders() -> Policy:
    states = filter(None, [state_home(), os.environ.get("SUPERVISOR_STATE")])
    hide = tuple(os.fsencode(os.path.abspath(os.path.expanduser(each))) for each in states)
    return Policy((), (), hide, None)


def _hide_known_sockets(named: _Named) -> None:
    """But for one that is itself named as writable, which a later Landlock would allow too."""
    values = (os.environ.get(name, "").removeprefix("unix://") for name in _SOCKET_VARIABLES)
    paths = [*_SOCKET_FOLDERS, *(os.fsencode(each) for each in values if each.startswith("/"))]
    writable = {route.end for route in named.write}
    routes = (route_of(os.path.expanduser(path)) for path in paths)
    named.hide.extend(route for route in routes if route.end not in writable)
    named.read_only.append(route_of(b"/etc/resolv.conf"))  # which is often a link into /run


def _refuse_unsafe(rules: _Rules, named: _Named) -> None:
    for route in named.write + named.temp:
        if route.error:
            raise _refusal(route.end, "cannot be made writable", route.error)
        if links := rules.loose_links(route):
            why = "is a link that a confined command could have made. Name what it leads to"
            raise _refusal(links[0], why)
    for route in named.temp:
        if not os.path.isdir(route.end):
            raise _refusal(route.end, "cannot serve as /tmp", errno.ENOTDIR)
    for route in named.read_only + named.hide:
        for entry in (route.end, *route.entries):
            if (entry + b"/").startswith(rules.temp):
                raise _refusal(entry, "cannot be protected, since it lies in `temp`")
    for route in named.read_only:
        if route.error and rules.access(route.end) == Access.WRITE:
            raise _refusal(route.end, "must exist to be kept read-only", route.error)
    for route in named.hide:
        # The command could make a folder that we cannot look into readable again.
        is_unknown = route.error not in (0, errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
        if is_unknown and rules.access(route.end) == Access.WRITE:
            raise _refusal(route.end, "cannot be hidden", route.error)


def _refusal(path: bytes, why: str, number: int = 0) -> ExecError:
    name, cause = path.decode(errors="replace"), f": {os.strerror(number)}" * bool(number)
    message = f"The command did not start, because its sandbox's path {name!r} {why}{cause}."
    facts = {"errno": errno.errorcode.get(number), "sandbox": "path", "path": name}
    return ExecError(codes.EXEC_SPAWN, message, None, **facts)


Mount = tuple[bytes, bytes, bytes]  # its kind, its source and its target


def _pins(rules: _Rules, found: list[Route]) -> Iterator[Mount]:
    for entry, is_link in entries_of(found).items():
        if rules.access(entry) == rules.around(entry) == Access.WRITE:
            yield messages.MOUNT_LINK if is_link else messages.MOUNT_READ_ONLY, entry, entry


def _mounts(
    rules: _Rules, is_link: dict[bytes, bool], sources: dict[bytes, bytes]
) -> Iterator[Mount]:
    for path, access in sorted(rules.items()):  # so a folder comes before what is in it
        around = rules.around(path)
        if path in sources:
            yield messages.MOUNT_WRITABLE, sources[path], path
        elif access == Access.PRIVATE:
            yield messages.MOUNT_TEMPORARY, b"", path
        elif access == around and not (access == Access.WRITE and _is_socket(path)):
            continue
        elif access == Access.WRITE:
            yield messages.MOUNT_WRITABLE, path, path
        elif access == Access.READ:
            yield messages.MOUNT_LINK if is_link.get(path) else messages.MOUNT_READ_ONLY, path, path
        elif around != Access.PRIVATE and path != b"/dev":
            yield messages.MOUNT_HIDDEN, path, path


def _is_socket(path: bytes) -> bool:
    """If so it needs a mount of its own, since only that gives the right to connect."""
    try:
        return stat.S_ISSOCK(os.lstat(path).st_mode)
    except OSError as error:
        raise_if_from_handler(error)
        return False


def _variables(rules: _Rules, env: dict[bytes, bytes], temp: bytes) -> Changes:
    """Tools fail or crawl with no cache that they can write."""
    changes: Changes = [(b"TMPDIR", temp)]
    for name, (default, place) in _CACHES.items():
        folder = env.get(name) or (default and join(env.get(b"HOME", b"/"), default))
        if folder and rules.access(route_of(folder).end) != Access.WRITE:
            changes.append((name, join(temp, place)))
    return changes
