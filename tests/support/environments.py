"""Drives `Environments` with no runtime around it, against an index of the test's own."""

import os
import subprocess

from supervisor._common.manifest import Manifest
from supervisor._engine import encode_environment
from supervisor._service.environments import Asker, Environments


class Builder:
    """`env` is the caller's environment, and `progress` has the messages that it was sent."""

    def __init__(self, folder, workspace, driver, env):
        self.folder = folder
        self.workspace = workspace
        self.env = env
        self.progress = []
        self._driver = driver
        self.restart()

    def restart(self):
        """As a new runtime would, forget all that is not on disk."""
        folder, workspace = str(self.folder), str(self.workspace)
        self.environments = Environments(folder, workspace, self._driver, _fail)

    def asker(self):
        return Asker(encode_environment(self.env), lambda p: self.progress.append(p.message))

    async def lock(self, *dependencies, earlier=None, python=None, uv=None):
        manifest = Manifest(list(dependencies), python, uv=uv or {})
        return await self.environments.lock(manifest, earlier, self.asker())

    async def install(self, lock, *dependencies, uv=None):
        manifest = Manifest(list(dependencies), uv=uv or {})
        return await self.environments.interpreter(lock, manifest, self.asker())

    async def build(self, *dependencies, uv=None):
        return await self.install(await self.lock(*dependencies, uv=uv), *dependencies, uv=uv)

    def entries(self):
        return sorted(os.listdir(self.folder))


def _fail(error):
    raise AssertionError(error)


def pins(lock):
    """The lines of a lock that name a distribution."""
    lines = lock.decode().splitlines()
    return [line.removesuffix(" \\") for line in lines if not line.startswith(("#", " "))]


def printed(python, code):
    return subprocess.check_output([python, "-I", "-c", code], text=True).strip()


def version_in(python, module):
    return printed(python, f"import {module}; print({module}.VERSION)")


def files_with(folder, text):
    """The files under the folder that have this text in them."""
    paths = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in paths if text.encode() in path.read_bytes()]
