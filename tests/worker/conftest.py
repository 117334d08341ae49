import concurrent.futures
import shutil
from functools import partial

import pytest
import trio

from support.packages import install, tuned_runtime
from worker.fixtures import runtime, serve, workspace

__all__ = ["runtime", "serve", "workspace"]


class SharedRuntime:
    """A runtime that runs in another thread, since each test has an event loop of its own."""

    def __init__(self, runtime, workspace):
        self.workspace = workspace
        self.finished = trio.Event()
        self.token = trio.lowlevel.current_trio_token()
        self.call = partial(self._run_there, runtime.call)
        self.request = partial(self._run_there, runtime.request)

    async def _run_there(self, method, *arguments):
        run = partial(trio.from_thread.run, method, *arguments, trio_token=self.token)
        return await trio.to_thread.run_sync(run)


@pytest.fixture(scope="module")
def runtime_of_the_module(request, tmp_path_factory):
    """Its processes start before any test could take them for that test's own leftovers."""
    folder = tmp_path_factory.mktemp("shared").resolve()
    (folder / "workspace").mkdir()
    ready = concurrent.futures.Future()

    async def main():
        async with tuned_runtime(folder / "workspace", folder / "state") as runtime:
            await install(runtime, folder, "p", request.module.PACKAGE)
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

    Starting a worker costs more than most tests. Use this only in a test that leaves it running.
    """
    monkeypatch.chdir(runtime_of_the_module.workspace)
    yield runtime_of_the_module
    for path in runtime_of_the_module.workspace.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
