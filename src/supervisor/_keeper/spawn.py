"""Starts a program in a session of its own, with nothing inherited by accident."""

import ctypes
import errno
import functools
import os
import sys
import time
from collections.abc import Sequence

from .linux import SIGSET_BYTES, libc
from .messages import LOOPBACK_ONLY, SpawnRequest

_SETSIGDEF, _SETSIGMASK, _SETSID = 0x04, 0x08, 0x80
_OPAQUE_BYTES = 512  # room for posix_spawnattr_t or posix_spawn_file_actions_t in any C library

# A program that was just written is often still open in a child that is about to exec.
_BUSY_RETRY_DELAYS = (0.01, 0.02, 0.04, 0.08, 0.16, 0.2)

_ISOLATE = tuple(
    map(os.fsencode, (sys.executable, "-I", "-S", f"{os.path.dirname(__file__)}/isolate.py"))
)


class SpawnError(Exception):
    """Its arguments are the errno, the step that failed and the path that it failed on."""


def _spawn_attributes() -> "ctypes.Array[ctypes.c_char]":
    # `os.posix_spawn` lacks `setsid` in portable builds, and cannot reset the two signals that
    # the C library reserves, which would then start out ignored.
    attributes = ctypes.create_string_buffer(_OPAQUE_BYTES)
    libc.posix_spawnattr_init(attributes)
    libc.posix_spawnattr_setsigdefault(attributes, b"\xff" * SIGSET_BYTES)
    libc.posix_spawnattr_setsigmask(attributes, bytes(SIGSET_BYTES))
    if libc.posix_spawnattr_setflags(attributes, _SETSIGDEF | _SETSIGMASK | _SETSID):
        raise OSError(errno.ENOSYS, "the C library cannot spawn into a new session")
    return attributes


class Spawner:
    def __init__(self) -> None:
        self._attributes = _spawn_attributes()
        self._search_path = b""
        self._env = _string_array([])

    def spawn(
        self,
        request: SpawnRequest,
        stdio: tuple[int, ...],
        terminal: int | None,
        cwd_fd: int | None,
    ) -> int:
        """Start the request's program and return its pid, or raise `SpawnError`."""
        if request.env is not None:
            self._search_path = request.env.get(b"PATH", os.defpath.encode())
            self._env = _string_array([name + b"=" + value for name, value in request.env.items()])
        try:
            os.chdir(request.cwd if cwd_fd is None else cwd_fd)
        except OSError as error:
            raise SpawnError(error.errno, "cwd", request.cwd) from None
        try:
            name = request.argv[0]
            path = name if b"/" in name else self._search(name)
            if request.flags & LOOPBACK_ONLY:
                return self._start_isolated(path, request.argv, stdio, terminal)
            return self._start(path, request.argv, stdio, terminal)
        finally:
            os.chdir(b"/")  # an idle keeper must not keep a file system mounted

    def _start_isolated(
        self, path: bytes, argv: Sequence[bytes], stdio: tuple[int, ...], terminal: int | None
    ) -> int:
        """Start the program in a network of its own, through the helper script `isolate.py`.

        `posix_spawn` cannot enter a new namespace, and the keeper must not, since it is reused.
        """
        reader, writer = os.pipe()
        with open(reader, "rb") as progress:
            try:
                helper = (*_ISOLATE, path, *argv)
                pid = self._start(_ISOLATE[0], helper, (*stdio, writer), terminal)
            finally:
                os.close(writer)
            words = progress.read().split()  # the pipe closes when the helper calls exec
        if words == [b"isolated"]:
            return pid
        os.waitpid(pid, 0)
        if words[:1] == [b"isolated"]:
            raise _exec_error(int(words[1]), path)
        if words:
            raise SpawnError(int(words[0]), "network", path)
        raise SpawnError(0, "helper", path)

    def _search(self, name: bytes) -> bytes:
        """Search the command's own PATH, where `posix_spawnp` would search the keeper's."""
        unusable = None
        for folder in self._search_path.split(b":"):
            path = (folder or b".") + b"/" + name
            if os.access(path, os.F_OK, effective_ids=True) and os.path.isfile(path):
                if os.access(path, os.X_OK, effective_ids=True):
                    return path
                unusable = unusable or path
        if unusable is None:
            raise SpawnError(errno.ENOENT, "search", name)
        return unusable  # running it gives the kernel's own reason

    def _start(
        self, path: bytes, argv: Sequence[bytes], stdio: tuple[int, ...], terminal: int | None
    ) -> int:
        pid = ctypes.c_int()
        actions = _redirections(stdio, terminal)
        call = (path, actions, self._attributes, _string_array(argv), self._env)
        delays = iter(_BUSY_RETRY_DELAYS)
        while number := libc.posix_spawn(ctypes.byref(pid), *call):
            if number != errno.ETXTBSY or (delay := next(delays, None)) is None:
                raise _exec_error(number, path)
            time.sleep(delay)
        return pid.value


def _exec_error(number: int, path: bytes) -> SpawnError:
    exists = number == errno.ENOENT and os.path.exists(path)
    return SpawnError(number, "interpreter" if exists else "exec", path)


@functools.cache  # a keeper has few descriptors, so the same numbers come round again
def _redirections(stdio: tuple[int, ...], terminal: int | None) -> "ctypes.Array[ctypes.c_char]":
    actions = ctypes.create_string_buffer(_OPAQUE_BYTES)
    libc.posix_spawn_file_actions_init(actions)
    failures = []
    if terminal is not None:
        # A session's leader gets a controlling terminal by opening one. `dup2` does not do that.
        path = b"/proc/self/fd/%d" % terminal
        failures.append(libc.posix_spawn_file_actions_addopen(actions, 0, path, os.O_RDWR, 0))
        stdio = (0, 0, 0, *stdio[3:])
    for slot, fd in enumerate(stdio):
        failures.append(libc.posix_spawn_file_actions_adddup2(actions, fd, slot))
    if number := max(failures):
        raise OSError(number, os.strerror(number))
    return actions


def _string_array(strings: Sequence[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    return _array_type(len(strings) + 1)(*strings)


@functools.lru_cache(64)  # ctypes holds array types only weakly, and making one is slow
def _array_type(length: int) -> "type[ctypes.Array[ctypes.c_char_p]]":
    return ctypes.c_char_p * length
