import concurrent.futures
import shutil
from functools import partial

import outcome
import pytest
import trio

from support.packages import install, tuned_runtime
from support.running import LONG
from worker.fixtures import clock, runtime, serve, workspace

__all__ = ["clock", "runtime", "serve", "workspace"]


class SharedRuntime:
    """A runtime that runs in another thread, since each test has an event loop of its own."""

    def __init__(self, runtime, workspace):
        self.workspace = workspace
        self.finished = trio.Event()
        self.token = trio.lowlevel.current_trio_token()
        self.call = partial(self._run_there, runtime.call)
        self.request = partial(self._run_there, runtime.request)

    async def _run_there(self, method, *arguments, **options):
        """A cancellation is passed on, and waits until the call has ended there."""
        scope, ended = trio.CancelScope(), trio.Event()

        async def there():
            with scope:
                return await method(*arguments, **options)

        async def pass_on_cancellation():
            try:
                await ended.wait()
            finally:
                self.token.run_sync_soon(scope.cancel)

        run = partial(outcome.capture, trio.from_thread.run, there, trio_token=self.token)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(pass_on_cancellation)
            result = await trio.to_thread.run_sync(run)
            ended.set()
        return result.unwrap()


@pytest.fixture(scope="module")
def runtime_of_the_module(request, tmp_path_factory):
    """Its processes start before any test could take them for that test's own leftovers."""
    folder = tmp_path_factory.mktemp("shared").resolve()
    (folder / "workspace").mkdir()
    ready = concurrent.futures.Future()

    async def main():
        places = folder / "workspace", folder / "state"
        async with tuned_runtime(*places, yield_after_cancel=LONG, longest_grace=LONG) as runtime:
            packages = getattr(request.module, "PACKAGES", None) or {"p": request.module.PACKAGE}
            for name, body in packages.items():
                await install(runtime, folder, name, body)
            ready.set_result(SharedRuntime(runtime, folder / "workspace"))
            await ready.result().finished.wait()

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        ended = pool.submit(trio.run, main)
        concurrent.futures.wait([ready, ended], return_when="FIRST_COMPLETED")
        if ready.done():
            shared = ready.result()
            yield shared
            shared.token.run_sync_soon(shared.finished.set)
        ended.result()


@pytest.fixture
def shared(runtime_of_the_module, workspace, monkeypatch):
    """One worker for all of a module's tests, which serves the module's `PACKAGE` as `p`.

    A module that needs several gives `PACKAGES`, by name.
    Starting a worker costs more than most tests. Use this only in a test that leaves it running.
    """
    monkeypatch.chdir(runtime_of_the_module.workspace)
    yield runtime_of_the_module
    for path in runtime_of_the_module.workspace.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
