"""A `supervisor serve` of our own, and connections to it."""

import contextlib
import os
import sqlite3
import subprocess
import sys

from soak.processes import Snapshot, look_at
from soak.verdict import eventually, require
from supervisor._client.dial import connect_if_running
from supervisor._common.location import Location
from supervisor.errors import SupervisorError

# `work` is promoted and rolled back. `keeps` owns what outlives a call.
PACKAGES = ("work", "keeps")
_GUARDS = ("exec-warden", "exec-keeper")


class Service:
    """Only the main thread starts it, since it ends with the thread that did."""

    def __init__(self, folder):
        self.workspace, self.state = folder / "workspace", folder / "state"
        self.log = folder / "serve.log"
        self.workspace.mkdir()
        self.location = Location(str(self.workspace), str(self.state))
        self.runtime = None
        self._child = None

    def start(self):
        serve = [sys.executable, "-m", "supervisor", "serve", "--state", self.state]
        # If we died before the signal was asked for, it would never come.
        tied = ["setpriv", "--pdeathsig", "KILL", "sh", "-c", '[ $PPID = $0 ] && exec "$@"']
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                [*tied, str(os.getpid()), *serve, "--workspace", self.workspace],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.workspace,
                start_new_session=True,
            )
        self.runtime = look_at(self._child.pid)
        with contextlib.closing(Connection(self)) as connection:
            eventually(lambda: require("error" not in connection.ask("ps"), "serve did not start"))

    def kill(self):
        require(self._child.poll() is None, "the runtime ended by itself")
        self.runtime.kill()
        self._child.wait()

    def wait(self):
        return self._child.wait()

    def shut_down(self):
        with contextlib.closing(Connection(self)) as connection:
            answer = connection.ask("shutdown", drain=10)
        require("error" not in answer, f"shutdown gave {answer}")
        require(self._child.wait() == 0, f"serve exited with {self._child.returncode}")
        with contextlib.suppress(ChildProcessError):
            os.waitpid(-1, os.WNOHANG)  # exact, where a scan could miss a hopper
            require(False, f"survivors of the shutdown: {Snapshot().descendants(os.getpid())}")
        for line in self.log.read_text(errors="replace").splitlines():
            require(line.startswith("{") and "request_failed" not in line, f"serve logged {line}")

    def require_no_orphans(self):
        """Guards come to us when their parent is killed, and must leave. Nothing else may come."""
        orphans = [p for p in Snapshot().children(os.getpid()) if p.pid != self.runtime.pid]
        for orphan in orphans:
            if orphan.state == "Z" and orphan.name in _GUARDS:
                os.waitpid(orphan.pid, os.WNOHANG)
        require(not orphans, f"orphans remain: {orphans}")

    def roles(self):
        """The runtime's processes, told by their place in its tree."""
        snapshot = Snapshot()
        wardens = snapshot.children(self.runtime.pid)
        keepers = snapshot.children(*(p.pid for p in wardens))
        kept = snapshot.children(*(p.pid for p in keepers))
        workers = [p for p in kept if "_worker.main" in p.read("cmdline")]
        return {"runtime": [self.runtime], "warden": wardens, "keeper": keepers, "worker": workers}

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


class Leave(Exception):
    """Raised on a progress report, to walk away from a call."""


class Connection:
    """For one thread. It connects when needed, and gives errors as answers with an `error`."""

    def __init__(self, service):
        self._service = service
        self._stack = contextlib.ExitStack()
        self._client = None

    def ask(self, op, **params):
        if self._client and self._client.pid != self._service.runtime.pid:
            self.close()
        try:
            self._client = self._client or self._stack.enter_context(
                connect_if_running(self._service.location)
            )
            if self._client:
                return self._client.request(op, **params)
            message = "No runtime is running."
        except Leave:
            self.close()  # which returns once the call's commands are gone
            return {"value": {"left": True}}
        except SupervisorError as error:
            unanswered = "outcome" in error.details and "key" not in error.details
            if not (error.code == "UNAVAILABLE" and unanswered):
                return error.details | {"error": error.code, "message": error.message}
            message = error.message
        self.close()
        return {"error": "NO_RUNTIME", "message": message}

    def call(self, tool, arguments=None, **params):
        return self.ask("call", tool=tool, arguments=arguments or {}, texts=[], env=None, **params)

    def close(self):
        self._client = None
        self._stack.close()
