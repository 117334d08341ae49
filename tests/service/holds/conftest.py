import queue
import threading

import pytest
import trio

from supervisor._common.location import Location
from supervisor._control.server import SocketServer
from supervisor._service import open_service
from supervisor._store.store import Store
from support import processes
from support.cli_fixtures import gate, serve, workspace

__all__ = ["gate", "serve", "workspace"]


@pytest.fixture
def served_from_a_thread(workspace, no_process_outlives_the_test):
    """A runtime on its real socket, without the cost of starting a process for it."""
    ready = queue.Queue()

    async def main():
        async with open_service(lambda: Store(Location("."), listens=True), starters={}) as service:
            server = SocketServer(service, serving=True)
            ready.put((trio.lowlevel.current_trio_token(), service))
            await server.run(None)

    thread = threading.Thread(target=trio.run, args=[main], daemon=True)
    thread.start()
    token, service = ready.get(timeout=processes.PATIENCE)
    yield
    token.run_sync_soon(service.begin_shutdown, 0)
    thread.join()
