"""The environments in a state folder, and the builds that are under way.

An environment is the folder `<the lock's SHA-256>-<variant>`. It is built in a scratch folder,
written to disk, and only then renamed. It is renamed again before it is deleted. So a folder with
such a name is always whole, whenever the runtime is killed or the power fails. Every scratch folder
has a new name, so the uv of a killed runtime, which may run for a moment more, disturbs nobody.

The other modules are imported on use, because most runtimes never need them.
"""

import contextlib
import hashlib
import math
import os
import re
import shutil
import threading
import uuid
from collections.abc import AsyncIterator, Callable, Container, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trio

from supervisor._api import calls
from supervisor._common import codes
from supervisor._common.manifest import Manifest
from supervisor._common.tasks import BackgroundTask, finish_uncancellable
from supervisor._engine import Driver
from supervisor._service.handlers import OnProgress
from supervisor._store import files
from supervisor.errors import ExecError, SupervisorError

if TYPE_CHECKING:
    from supervisor._service.environments.uv import Uv

_ENVIRONMENT = re.compile(r"([0-9a-f]{64})-.+")
_SCRATCH_PREFIX = ".scratch-"


@dataclass(frozen=True)
class Asker:
    """Who waits for a lock or an environment."""

    env: dict[bytes, bytes] = field(repr=False)  # the caller's, for uv's configuration
    on_progress: OnProgress | None = None

    def report(self, message: str) -> None:
        if self.on_progress:
            with contextlib.suppress(Exception):  # others may be waiting for the same build
                self.on_progress(calls.Progress(message=message))


class _Build:
    """The work on one environment, which goes on for as long as anyone waits for it."""

    task: BackgroundTask[str]

    def __init__(self) -> None:
        self.askers: list[Asker] = []
        self.scope = trio.CancelScope()
        self.ended = trio.Event()

    def report(self, message: str) -> None:
        for asker in self.askers:
            asker.report(message)


class Environments:
    def __init__(
        self,
        folder: str,
        workspace: str,
        driver: Driver,
        on_cleanup_error: Callable[[ExecError], None],
    ) -> None:
        self._folder = Path(folder)
        self._workspace = workspace
        self._driver = driver
        self._on_cleanup_error = on_cleanup_error
        self._deadline = math.inf  # for all that uv does, on trio's clock
        self._under_way: set[trio.CancelScope] = set()
        self._scratch_in_use: set[str] = set()
        # These two are by the lock's SHA-256.
        self._builds: dict[str, _Build] = {}
        self._pythons: dict[str, str] = {}  # of those that were adapted to this runtime
        self._collecting = threading.Lock()  # a build does not begin while its folder is taken away

    async def lock(self, manifest: Manifest, earlier: bytes | None, asker: Asker) -> bytes | None:
        """The package's lock, or `None` if it needs no environment.

        `earlier` is returned if it was made for these very requirements. Otherwise its pins are
        preferred. Raises `INVALID_ARGUMENT` for a fault of the package, and else `UNAVAILABLE`.
        """
        if not (manifest.dependencies or manifest.requires_python or manifest.uv):
            return None
        from supervisor._service.environments import declared, lockfile

        wanted = declared.declared_by(manifest)
        if not wanted.requirements:
            return None
        if earlier is not None and earlier.startswith(lockfile.heading(wanted.fingerprint)):
            return earlier
        from supervisor._service.environments.resolve import resolve

        with self._explaining_errors(), self._until_abandoned(trio.CancelScope()):
            asker.report("Resolving dependencies")
            uv = await self._uv(wanted.settings, asker.env, asker.report)
            async with self._scratch() as scratch:
                return await resolve(uv, scratch, wanted, earlier)

    async def interpreter(self, lock: bytes, manifest: Manifest, asker: Asker) -> str:
        """The path of the environment's Python. It is built first if need be.

        Those who ask at once share one build. If the last of them is cancelled, the build is
        stopped, and its processes are gone before the cancellation goes on.
        """
        key = hashlib.sha256(lock).hexdigest()
        if (python := self._pythons.get(key)) and os.path.exists(python):
            return python
        if key not in self._builds:
            build = _Build()
            with self._collecting:
                self._builds[key] = build
            work = partial(self._provide, key, lock, manifest, asker.env, build)
            build.task = BackgroundTask(work, build.ended.set)
        build = self._builds[key]
        build.askers.append(asker)
        try:
            return await build.task.result()
        finally:
            build.askers.remove(asker)
            if not build.askers:
                del self._builds[key]
                build.scope.cancel()
                await finish_uncancellable(build.ended.wait)

    def collect(self, keep: Container[str], *, dry_run: bool) -> list[str]:
        """Delete the environments of locks whose SHA-256 is not in `keep`, and give their names.

        What killed builds left is deleted too. It blocks, and may be called from another thread.
        """
        names = sorted(os.listdir(self._folder)) if self._folder.is_dir() else []
        garbage = [
            n for n in names if n.startswith(_SCRATCH_PREFIX) and n not in self._scratch_in_use
        ]
        collected = []
        for name in names:
            match = _ENVIRONMENT.fullmatch(name)
            with self._collecting:
                if match and match[1] not in keep and match[1] not in self._builds:
                    collected.append(name)
                    if not dry_run:
                        garbage.append(_scratch_name())
                        os.rename(self._folder / name, self._folder / garbage[-1])
        if garbage and not dry_run:
            files.sync(str(self._folder))
            for name in garbage:
                shutil.rmtree(self._folder / name, ignore_errors=True)  # or else the next time
        return collected

    def abandon(self, after: float = 0) -> None:
        """After so many seconds, end every resolution and build with `SHUTTING_DOWN`.

        That includes those that begin later. Asking again can shorten the time, but not extend it.
        """
        self._deadline = min(self._deadline, trio.current_time() + after)
        for scope in self._under_way:
            scope.deadline = self._deadline

    async def _provide(
        self, key: str, lock: bytes, manifest: Manifest, env: dict[bytes, bytes], build: _Build
    ) -> str:
        from supervisor._service.environments import declared, install, lockfile, venv

        with self._explaining_errors():
            pins = [pin for pin in lockfile.read(lock) if pin.applies_here]
            environment = self._folder / f"{key}-{venv.variant(pins)}"
            if not environment.is_dir():
                wanted = declared.declared_by(manifest)
                with self._until_abandoned(build.scope):
                    build.report(f"Installing {len(pins)} distributions")
                    uv = await self._uv(wanted.settings, env, build.report)
                    async with self._scratch() as scratch:
                        await install.install(uv, scratch / "new", pins, wanted)
                        await trio.to_thread.run_sync(venv.flush, scratch, abandon_on_cancel=True)
                        await trio.to_thread.run_sync(_publish, scratch / "new", environment)
            await trio.to_thread.run_sync(venv.adapt, environment)
            self._pythons[key] = str(venv.python_of(environment))
            return self._pythons[key]

    async def _uv(
        self, settings: dict[str, Any], env: dict[bytes, bytes], report: Callable[[str], None]
    ) -> "Uv":
        from supervisor._service.environments import configuration, uv

        gathered = await trio.to_thread.run_sync(
            configuration.gather, env, self._workspace, settings
        )
        return uv.Uv(self._driver, self._workspace, gathered, report)

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except ExecError as error:  # only `EXEC_CLEANUP` gets this far
            self._on_cleanup_error(error)
            raise
        except (OSError, RuntimeError) as error:  # RuntimeError: no thread could be started
            message = f"Cannot prepare the package's dependencies: {error}. Check {self._folder}."
            raise SupervisorError(codes.UNAVAILABLE, message) from None

    @contextlib.contextmanager
    def _until_abandoned(self, scope: trio.CancelScope) -> Iterator[None]:
        """Run the block in the scope, where `abandon` can end it."""
        scope.deadline = self._deadline
        self._under_way.add(scope)
        try:
            with scope:
                yield
        finally:
            self._under_way.remove(scope)
        if scope.cancelled_caught:
            message = "The runtime shut down before the package's dependencies were ready."
            raise SupervisorError(codes.SHUTTING_DOWN, message)

    @contextlib.asynccontextmanager
    async def _scratch(self) -> AsyncIterator[Path]:
        folder = self._folder / _scratch_name()
        self._scratch_in_use.add(folder.name)
        try:
            await trio.to_thread.run_sync(files.make_folder, str(folder))
            yield folder
        finally:
            self._scratch_in_use.remove(folder.name)
            with trio.CancelScope(shield=True), contextlib.suppress(RuntimeError):
                await trio.to_thread.run_sync(partial(shutil.rmtree, folder, ignore_errors=True))


def _scratch_name() -> str:
    return _SCRATCH_PREFIX + uuid.uuid4().hex


def _publish(built: Path, environment: Path) -> None:
    try:
        built.rename(environment)
    except OSError:
        if not environment.is_dir():  # if it is, another build got there first, and is as good
            raise
    files.sync(str(environment.parent))
