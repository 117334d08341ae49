"""What one worker is to run: a version's code, and the interpreter that has its dependencies.

Each worker of a folder package gets a copy of its own, fresh from the stored bytes. So nothing that
one generation writes beside its code can change what a later one runs.
"""

import contextlib
import os
import tempfile

import trio

from supervisor._common import bundle, codes
from supervisor._common.folder import remove_tree, unpack
from supervisor._common.manifest import Manifest, manifest_of
from supervisor._engine import host_environment
from supervisor._service.environments import Asker
from supervisor._service.workers.host import WorkerHost
from supervisor._worker import protocol
from supervisor.errors import SupervisorError


class Program:
    def __init__(self, host: WorkerHost, package: str, digest: str) -> None:
        self.package = package
        self.digest = digest
        self.python: str | None = None  # if it is not the runtime's own
        self._host = host
        self._folder: str | None = None

    async def prepare(self) -> protocol.Load:
        """Returns the message that makes a worker load it. Call `clean_up` however this ends."""
        host = self._host
        contents, manifest = await host.run(self._read)
        if contents.lock:
            asker = Asker(host_environment())
            self.python = await host.environments.interpreter(contents.lock, manifest, asker)
        if contents.is_folder:
            await host.run(self._unpack, contents)
        return protocol.Load(
            self.package,
            os.fsencode(host.location.workspace),
            os.fsencode(host.location.state),
            source=b"" if contents.is_folder else contents.files[bundle.SCRIPT],
            folder=None if self._folder is None else os.fsencode(self._folder),
            wrap=manifest.wrap,
            loop=manifest.loop or "trio",
            has_environment=self.python is not None,
            jobs=os.fsencode(os.path.join(host.location.jobs, self.package)),
            on_demand=host.on_demand,
        )

    def _read(self) -> tuple[bundle.Contents, Manifest]:
        contents = bundle.decode(self._host.load(self.package, self.digest))
        return contents, manifest_of(contents)

    def _unpack(self, contents: bundle.Contents) -> None:
        parent = self._host.location.unpacked
        try:
            with contextlib.suppress(FileExistsError):
                os.mkdir(parent, 0o700)
            self._folder = tempfile.mkdtemp(prefix=f"{self.digest[:12]}-", dir=parent)
            unpack(contents, os.path.join(self._folder, self.package))
        except OSError as error:
            raise SupervisorError(
                codes.STATE_WRITE_FAILED,
                f"Cannot unpack its files in {parent}: {error.strerror}. Free some space there.",
            ) from None

    async def clean_up(self) -> None:
        """Once its worker is gone. What this fails to remove, the next runtime does."""
        if self._folder:
            with contextlib.suppress(RuntimeError):  # no thread could be started
                await trio.to_thread.run_sync(remove_tree, self._folder)
