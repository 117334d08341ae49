"""Sets the phase up, and runs its rounds: first with kills, then without."""

import os
import sys
from collections import Counter
from random import Random

from soak import gauges
from soak.rig import Rig, listed
from soak.rollouts.clients import McpClient, PythonClient
from soak.rollouts.operator import Operator
from soak.rollouts.record import Record
from soak.rollouts.states import AllowedStates
from soak.rollouts.steps import Steps
from soak.rollouts.traffic import Traffic
from soak.rollouts.versions import Versions
from soak.verdict import eventually, require
from supervisor._api.calls import ToolsRequest


class Rollouts:
    """Adds three packages to a rig, with their clients and all that keeps watch on them."""

    def __init__(self, rig, random, client_types):
        self.counts = Counter()
        self.versions, allowed = Versions(rig), AllowedStates()
        clients = [each(rig.service) for each in client_types]
        self.traffic = Traffic(rig.troubles, self.versions, allowed, clients)
        self.record = Record(rig, self.versions)
        self.operator = Operator(rig, allowed, self.traffic, random)
        self.steps = Steps(self.operator, self.versions, self.traffic, random)
        self._random = random
        self.steps.set_up()
        self.audit_record(had_kills=False)

    def run_round(self, steps, *, with_kills):
        self.operator.is_killing = with_kills
        with self.traffic.running(self._random.random()):
            for step in steps:
                self.steps.take(step)
                self.counts[step.__name__] += 1
                self.traffic.require_no_complaint()
                self.record.read_on()
        self.audit_record(had_kills=with_kills)

    def audit_record(self, *, had_kills):
        eventually(lambda: self.record.audit(self.traffic.calls, had_kills=had_kills))

    def start_every_package(self):
        """Starters too. The MCP client starts them whenever it lists the tools, at any moment."""
        tools = self.operator.ask(ToolsRequest(None))["tools"]
        self.operator.service.packages = {tool["name"].partition(".")[0] for tool in tools}

    def close(self):
        for client in self.traffic.clients:
            client.close()


def run(service, seed, levels):
    sys.setswitchinterval(0.0005)  # or the callers' threads would make each aimed kill late
    scratch = service.state.with_name("tmp")  # where the gate makes its folders
    scratch.mkdir()
    os.environ["TMPDIR"] = str(scratch)
    rig, random = Rig(service), Random(seed)
    rollouts = Rollouts(rig, random, [PythonClient, McpClient])
    steps, first, last = rollouts.steps.all(), None, None

    def shuffled():
        return random.sample(steps, len(steps))

    others = []
    for _ in range((levels + 1) // 2):
        others = others or shuffled()
        rollouts.run_round([rollouts.steps.apply, others.pop()], with_kills=True)
    rollouts.start_every_package()
    for _ in range(1 + levels // 12):  # one runtime serves from here on, so a leak adds up
        rollouts.run_round(shuffled(), with_kills=False)
        first = first or eventually(lambda: gauges.read(service))
        last = eventually(lambda first=first: gauges.require_flat(service, first))
    rollouts.close()
    rig.finish()
    require(not os.listdir(scratch), f"these temporary files were left: {os.listdir(scratch)}")
    yield f"steps: {listed(rollouts.counts)}"
    yield f"kills of the runtime: {listed(rollouts.operator.kills)}"
    yield f"calls: {listed(rollouts.traffic.counts)}"
    yield f"the record: {listed(rollouts.record.counts)}"
    yield f"at rest: {gauges.describe(first, last)}"
