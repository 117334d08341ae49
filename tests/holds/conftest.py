import queue
import threading

import pytest
import trio
from supervisor._service.core import open_core

from supervisor._common.location import Location
from supervisor._control.server import Server
from supervisor._store.store import Store
from support import processes
from support.cli_fixtures import gate, serve, workspace

__all__ = ["gate", "serve", "workspace"]


@pytest.fixture
def served_from_a_thread(workspace, no_process_outlives_the_test):
    """A runtime on its real socket, without the cost of starting a process for it."""
    ready = queue.Queue()

    async def main():
        async with open_core(lambda: Store(Location("."), listens=True), starters={}) as core:
            server = Server(core, serving=True)
            ready.put((trio.lowlevel.current_trio_token(), core))
            await server.run(None)

    thread = threading.Thread(target=trio.run, args=[main], daemon=True)
    thread.start()
    token, core = ready.get(timeout=processes.PATIENCE)
    yield
    token.run_sync_soon(core.begin_shutdown, 0)
    thread.join()
