"""Fixtures that several folders of tests share."""

import contextlib
import queue
import threading

import pytest
import trio

from supervisor._common.location import Location
from supervisor._control.server import SocketServer
from supervisor._service import open_service
from supervisor._store import Store
from support import cli, processes
from support.running import Gate


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    folder = tmp_path / "workspace"
    (folder / ".git").mkdir(parents=True)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def gate(tmp_path):
    with contextlib.closing(Gate(tmp_path / "gate")) as gate:
        yield gate


@pytest.fixture
def serve(workspace, no_process_outlives_the_test):
    with cli.serving("--drain", "0") as serve:
        yield serve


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
