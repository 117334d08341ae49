"""A fleet without Ray: its nodes are real agents on this machine, behind wires that can be cut.

They share one file system. A command or a tool tells its node by the variable `NODE`.
"""

import contextlib
import itertools
import os
import signal
import socket
import subprocess

import trio

from supervisor._common.launch import python_command
from supervisor._fleet import Member, open_nodes
from supervisor.fleet import Fleet
from support import processes

# So long that no node is lost by accident, however slow the machine.
PATIENT_LEASE = 120


class LocalCluster:
    """It stands in for Ray. `agents` has the latest process of each node."""

    address = "local"

    def __init__(self, nursery):
        self.members = []
        self.problem = None
        self.agents = {}
        self._nursery = nursery
        self._environments = {}
        self._healed = {}  # by the names of the nodes that are cut off
        self._all_agents = []
        self._ids = itertools.count()

    def join(self, name, cpus=1, **environment):
        member = Member(f"{next(self._ids):08}", name, cpus)
        self._environments[member] = environment
        self.members = [*self.members, member]

    def leave(self, name):
        self.members = [member for member in self.members if member.name != name]

    def cut(self, name):
        """Nothing passes until it is healed, not even the end of the stream."""
        self._healed[name] = trio.Event()

    def heal(self, name):
        self._healed.pop(name).set()

    def signal(self, name, number):
        self.agents[name].send_signal(number)

    def connect(self, member, lease):
        name = member.name
        ours, near = socket.socketpair()
        far, theirs = socket.socketpair()
        with theirs:
            self.agents[name] = subprocess.Popen(
                python_command("supervisor._node", os.getcwd(), [str(lease)]),
                stdin=theirs.fileno(),
                env=os.environ | {"NODE": name} | self._environments[member],
            )
        self._all_agents.append(self.agents[name])
        self._nursery.start_soon(self._wire, name, near, far)
        return ours

    async def _wire(self, name, *ends):
        near, far = map(trio.socket.from_stdlib_socket, ends)
        with near, far:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._carry, name, near, far)
                nursery.start_soon(self._carry, name, far, near)

    async def _carry(self, name, source, target):
        while True:
            data = b""
            with contextlib.suppress(OSError):
                data = await source.recv(1 << 16)
            while name in self._healed:
                await self._healed[name].wait()
            if not data:
                with contextlib.suppress(OSError):
                    target.shutdown(socket.SHUT_WR)
                return
            with contextlib.suppress(OSError):
                while data:
                    data = data[await target.send(data) :]

    def wait_for_agents(self):
        """Each ends by itself once its wire has gone."""
        for agent in self._all_agents:
            agent.send_signal(signal.SIGCONT)
        for agent in self._all_agents:
            agent.wait(processes.PATIENCE)


class LocalFleet(Fleet):
    """Pass `for_runtime` as the `fleet` of `tuned_runtime`."""

    def __init__(self, cluster, nodes, max_running, max_waiting):
        super().__init__(nodes, max_running, max_waiting)
        self.cluster, self.for_runtime = cluster, nodes

    def states(self):
        return {node.name: node.state for node in self.nodes()}

    async def until(self, **states):
        await processes.until(lambda: states.items() <= self.states().items())


@contextlib.asynccontextmanager
async def local_fleet(*names, lease=PATIENT_LEASE, max_running=64, max_waiting=None):
    """An error in the block comes out bare, and not in a group."""
    error = None
    try:
        async with trio.open_nursery() as nursery:
            cluster = LocalCluster(nursery)
            for name in names:
                cluster.join(name)
            try:
                async with open_nodes(cluster, lease) as nodes:
                    yield LocalFleet(cluster, nodes, max_running, max_waiting)
            except BaseException as raised:
                error = raised
            nursery.cancel_scope.cancel()
    finally:
        cluster.wait_for_agents()
    if error:
        raise error


def in_place_of_ray(*names, on_open=lambda fleet: None):
    """Stands in for `open_ray_nodes`, for code that opens a fleet of its own."""

    @contextlib.asynccontextmanager
    async def open_local_nodes(address, lease, allow_unauthenticated):
        async with local_fleet(*names, lease=lease) as fleet:
            on_open(fleet)
            yield fleet.for_runtime

    return open_local_nodes
