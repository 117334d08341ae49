"""A real `supervisor serve --ray` for a test, in the current folder."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

from supervisor.client import connect

from . import layout, network
from .control import wait_until

# So long that no node is lost by accident, however slow the machine.
PATIENT_LEASE = 120


def make_workspace_on(node):
    """Give a node its own folder at the path of the current one."""
    folder = layout.local_of(node) / Path.cwd().relative_to(layout.local())
    folder.mkdir(exist_ok=True)
    return folder


class Head:
    """`client` is connected to it, also after it has been killed and started again."""

    def __init__(self, lease):
        self.process = self.client = None
        self._options = ["--ray", network.RAY_ADDRESS, "--lease", str(lease), "--drain", "0"]
        self._log = Path.cwd().with_suffix(".log")

    def start(self):
        with self._log.open("w") as log:
            argv = [sys.executable, "-m", "supervisor", "serve", *self._options]
            self.process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stderr=log)

        def is_ready():
            assert self.process.poll() is None, self.log()
            return '"event": "ready"' in self.log()

        wait_until(is_ready, "serve to be ready")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def log(self):
        return self._log.read_text()

    def logged(self, event):
        lines = self.log().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if entry["event"] == event]

    def nodes(self):
        return {node.name: node for node in self.client.status().nodes}

    def wait_for(self, *states, nodes=None):
        """Until each of these nodes, or of the cluster's, is in one of these states."""
        wanted = set(nodes or layout.nodes())
        wait_until(
            lambda: wanted <= {name for name, node in self.nodes().items() if node.state in states},
            f"{sorted(wanted)} to be {' or '.join(states)}",
        )


@contextlib.contextmanager
def serving(lease=PATIENT_LEASE):
    head = Head(lease)
    try:
        head.start()
        with connect() as head.client:
            try:
                yield head
            except BaseException:
                head.kill()  # or its client would wait for a call that the test has left running
                raise
        head.process.terminate()
        assert head.process.wait() == 0
    finally:
        head.kill()
        print(head.log())
