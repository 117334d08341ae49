"""Writes packages for tests, and opens runtimes whose collaborators a test can choose."""

import contextlib
import textwrap
from pathlib import Path

from supervisor._common.location import Location
from supervisor._service import Caller, Timings, open_service
from supervisor._store.database import Database
from supervisor._store.history import History
from supervisor._store.store import Store, reading
from supervisor.runtime import Runtime

_PRELUDE = """\
import os, signal, sys, time
from pathlib import Path
import trio
from supervisor.errors import ExecError, SupervisorError
from supervisor.sdk import Context, tool
"""


def write_package(folder, name, body):
    """Writes NAME.py: the usual imports, then `body`."""
    path = Path(folder, f"{name}.py")
    path.write_text(_PRELUDE + textwrap.dedent(body))
    return path


def write_folder(folder, files):
    """Writes these files, by their paths. `__init__.py` begins with the usual imports."""
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            prelude = _PRELUDE if name == "__init__.py" else ""
            content = (prelude + textwrap.dedent(content)).encode()
        path.write_bytes(content)
    return Path(folder)


async def install(runtime, folder, name, body):
    """Writes, stages and promotes a package, and returns its digest."""
    return await runtime.promote(name, await runtime.stage(write_package(folder, name, body)))


class RuntimeUnderTest(Runtime):
    """It also takes any declared request. Tests may use the public names of its `service`."""

    def __init__(self, service):
        super().__init__(service)
        self.service = service

    async def request(self, request, on_progress=None):
        return await self.service.handle(request, Caller("test"), on_progress)


@contextlib.asynccontextmanager
async def tuned_runtime(
    workspace, state=None, *, open_database=Database, starters=None, log=None, fleet=None, **timings
):
    """Like `open_runtime`, with other `Timings`, starters or log, or a database that fails."""
    location = Location(workspace, state)
    async with open_service(
        lambda: Store(location, open_database=open_database),
        timings=Timings(**timings),
        starters=starters,
        fleet=fleet,
        log=log or (lambda *_, **__: None),
    ) as service:
        yield RuntimeUnderTest(service)


def events(workspace, package=None, state=None):
    with reading(Location(workspace, state)) as database:
        return History(database).events(package)
