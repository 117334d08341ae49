"""A package for tests on the cluster, and a way to see what its commands have done."""

import fcntl
import uuid

from supervisor.errors import SupervisorError
from support.packages import write_package

from . import layout
from .control import wait_until

_PACKAGE = """
import socket

async def activate(ctx):
    if socket.gethostname() in {fails_on}:
        raise RuntimeError("a library is missing here")

@tool
async def where(ctx: Context) -> str:
    return f"v{version} on {{(await ctx.exec(['uname', '-n'])).stdout.strip()}}"

@tool
async def sh(ctx: Context, script: str) -> str:
    return (await ctx.exec(["sh", "-c", script], check=True, timeout=None, grace=0.1)).stdout

@tool(idempotent=True)
async def repeatable(ctx: Context, script: str) -> str:
    return await sh(ctx, script)
"""


def write_probe(version, fails_on=()):
    return write_package(".", "probe", _PACKAGE.format(version=version, fails_on=list(fails_on)))


def promote_probe(client, version, fails_on=()):
    return client.promote("probe", client.stage(write_probe(version, fails_on)))


def answers(client, nodes=None):
    """What `probe.where` says on each node. It waits for one that is out of reach just now."""

    def ask(node):
        try:
            said[node] = client.call("probe.where", node=node)
        except SupervisorError as error:
            if error.code not in ("UNAVAILABLE", "NODE_LOST"):
                raise
        return node in said

    said = {}
    for node in nodes or layout.nodes():
        wait_until(lambda node=node: ask(node), f"{node} to take a call")
    return list(said.values())


class StubbornCommand:
    """Its first run never ends, ignores SIGTERM and has a child in another session.

    A later run ends at once, and says whether any process of the first is still alive. They all
    hold a lock on one shared file, so the kernel knows.
    """

    def __init__(self):
        self._file = layout.shared() / uuid.uuid4().hex
        self._file.touch()
        self.arguments = {
            "script": f"""
                trap '' TERM
                exec 9>>{self._file}
                flock -n 9 || echo overlaps
                [ -s {self._file} ] && {{ uname -n >&9; exit; }}
                setsid sleep 600 &
                uname -n >&9
                sleep 600
            """
        }

    def runs(self):
        """The node of each."""
        return self._file.read_text().split()

    def wait_until_running(self):
        wait_until(self.runs, "the command to begin")

    def is_alive(self):
        with self._file.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False
