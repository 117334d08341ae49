"""A `supervisor serve` of our own, and connections to it."""

import contextlib
import os
import sqlite3
import subprocess
import sys
from functools import partial

from soak.processes import Snapshot, look_at
from soak.verdict import eventually, require
from supervisor._api.calls import CallRequest, encoded
from supervisor._api.runtime import ProcessesRequest, ShutdownRequest
from supervisor._client import NoRuntime, ReconnectingClient, ThreadScheduler
from supervisor._common.coroutines import run_without_loop
from supervisor._common.location import Location
from supervisor.errors import SupervisorError

# `work` is promoted and rolled back. `keeps` owns what outlives a call.
PACKAGES = ("work", "keeps")
_GUARDS = ("exec-warden", "exec-keeper")


class Service:
    """Only the main thread starts it, since it ends with the thread that did."""

    wraps = False  # whether its packages are wrapped MCP servers

    def __init__(self, folder, options=()):
        self.workspace, self.state = folder / "workspace", folder / "state"
        self.log = folder / "serve.log"
        self.workspace.mkdir()
        self.location = Location(str(self.workspace), str(self.state))
        self.packages = PACKAGES  # each has a worker at rest
        self.runtime = None
        self._options = options  # of `serve`
        self._child = None

    def start(self):
        serve = [sys.executable, "-m", "supervisor", "serve", "--state", self.state]
        # If we died before the signal was asked for, it would never come.
        tied = ["setpriv", "--pdeathsig", "KILL", "sh", "-c", '[ $PPID = $0 ] && exec "$@"']
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                [*tied, str(os.getpid()), *serve, "--workspace", self.workspace, *self._options],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.workspace,
                start_new_session=True,
            )
        self.runtime = look_at(self._child.pid)
        with contextlib.closing(Connection(self)) as connection:
            ask = partial(connection.ask, ProcessesRequest())
            eventually(lambda: require("error" not in ask(), "serve did not start"))

    def kill(self):
        require(self._child.poll() is None, "the runtime ended by itself")
        self.runtime.kill()
        self._child.wait()

    def wait(self):
        return self._child.wait()

    def shut_down(self, drain=10):
        with contextlib.closing(Connection(self)) as connection:
            answer = connection.ask(ShutdownRequest(drain))
        require("error" not in answer, f"shutdown gave {answer}")
        require(self._child.wait() == 0, f"serve exited with {self._child.returncode}")
        with contextlib.suppress(ChildProcessError):
            os.waitpid(-1, os.WNOHANG)  # exact, where a scan could miss a hopper
            require(False, f"survivors of the shutdown: {Snapshot().descendants(os.getpid())}")
        for line in self.log.read_text(errors="replace").splitlines():
            require(line.startswith("{") and "request_failed" not in line, f"serve logged {line}")

    def require_no_orphans(self):
        """Guards come to us when their parent is killed, and must leave. Nothing else may come."""
        children = Snapshot().children(os.getpid())
        orphans = [p for p in children if p.pid != self.runtime.pid and not _is_mcp_server(p)]
        for orphan in orphans:
            if orphan.state == "Z" and orphan.name in _GUARDS:
                os.waitpid(orphan.pid, os.WNOHANG)
        require(not orphans, f"orphans remain: {orphans}")

    def roles(self):
        """The runtime's processes, told by their place in its tree, and any MCP server."""
        snapshot = Snapshot()
        wardens = snapshot.children(self.runtime.pid)
        keepers = snapshot.children(*(p.pid for p in wardens))
        kept = snapshot.children(*(p.pid for p in keepers))
        workers = [p for p in kept if "_worker.main" in p.read("cmdline")]
        roles = {"runtime": [self.runtime], "warden": wardens, "keeper": keepers, "worker": workers}
        if self.wraps:  # each worker has a warden, a keeper and a server, and nothing else
            for role in ("inner warden", "inner keeper", "wrapped server"):
                roles[role] = workers = snapshot.children(*(p.pid for p in workers))
        servers = list(filter(_is_mcp_server, snapshot.children(os.getpid())))
        return roles | ({"MCP server": servers} if servers else {})

    def back_up(self, folder):
        where = ["--workspace", self.workspace, "--state", self.state]
        argv = [sys.executable, "-m", "supervisor", "backup", folder, *where]
        done = subprocess.run(argv, capture_output=True, text=True)
        require(done.returncode == 0, f"backup failed: {done.stderr}")

    def query(self, sql, state=None):
        """Straight from the database."""
        path = (state or self.state) / "state.db"
        with contextlib.closing(sqlite3.connect(path, timeout=30)) as database:
            return database.execute(sql).fetchall()


def _is_mcp_server(process):
    return "\0supervisor\0mcp\0" in process.read("cmdline")


def answer_for(error):
    """An error as a dict. Its `error` is the code, or "NO_RUNTIME" if no runtime answered."""
    is_unanswered = "outcome" in error.details and "key" not in error.details
    is_absent = isinstance(error, NoRuntime) or "`supervisor serve`, which is not" in error.message
    is_ours = error.code == "UNAVAILABLE" and (is_unanswered or is_absent)
    return error.details | {
        "error": "NO_RUNTIME" if is_ours else error.code,
        "message": error.message,
    }


class _Left(Exception):
    """Ends the wait for a call whose client has left."""


class Connection:
    """For one thread. It connects when needed, and gives replies and errors alike as dicts."""

    def __init__(self, service):
        self._client = ReconnectingClient(
            service.location, ThreadScheduler(), via="soak", may_start=False
        )

    def ask(self, request, on_progress=None):
        try:
            return run_without_loop(self._client.request(request, on_progress)).to_json()
        except SupervisorError as error:
            return answer_for(error)

    def call(self, tool, arguments=None, *, leaves=False, **terms):
        """With `leaves`, the client hangs up at the tool's first report of progress."""
        request = CallRequest(tool, encoded(arguments), [], **terms)
        try:
            return self.ask(request, self._leave if leaves else None)
        except _Left:
            return {"value": {"left": True}}

    async def _leave(self, _progress):
        await self._client.disconnect()  # which returns once the call's commands are gone
        raise _Left

    def close(self):
        """The next request connects again."""
        run_without_loop(self._client.disconnect())
