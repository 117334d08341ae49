"""SIGKILL to one of the runtime's processes, and the wait until it has got over that."""

from collections import Counter

from soak.processes import Snapshot, look_at
from soak.service import PACKAGES, Connection
from soak.verdict import eventually, require
from supervisor._api.packages import StartRequest

TARGETS = ["worker", "keeper", "warden", "runtime"]


def _runs_a_shell(keeper):
    children = map(look_at, keeper.read(f"task/{keeper.pid}/children").split())
    return any(child and child.name == "sh" for child in children)


class Killer:
    """One kill at a time, each seen out, so the warden never dies with one of its keepers."""

    def __init__(self, service, troubles):
        self.counts = Counter()
        self.connection = Connection(service)
        self._service = service
        self._troubles = troubles

    def strike(self, target, random):
        with self._troubles.during(target):
            self.kill(target, random)
            self.wait_until_serving()

    def kill(self, target, random):
        if target == "runtime":
            self._service.kill()
            self._service.start()  # at once, beside whatever the last one left
        else:
            choice = (random.random(), random.random() < 0.7)
            victim = eventually(lambda: self._kill_one(target, *choice))
            eventually(lambda: self._require_cleared_up(victim, target))
        eventually(self._service.require_no_orphans)
        self.counts[target] += 1

    def _kill_one(self, target, fraction, prefer_busy):
        candidates = [each for each in self._service.roles()[target] if each.state != "Z"]
        if target == "keeper" and prefer_busy:  # most of the pool is idle at any one moment
            candidates = [each for each in candidates if _runs_a_shell(each)] or candidates
        require(candidates, f"there is no {target}")
        victim = candidates[int(fraction * len(candidates))]
        require(victim.kill(), f"no {target} stays long enough to be killed")
        return victim

    def _require_cleared_up(self, victim, target):
        require(not victim.now(), f"nobody reaped {victim}")
        if target == "keeper":
            # A warden that has no stray, and then sleeps, has told the runtime.
            children = Snapshot().children(victim.parent)
            strays = [each for each in children if not each.name.startswith("exec-")]
            require(not strays, f"the warden left {strays}")
            warden = look_at(victim.parent)
            require(warden and warden.state == "S", f"the warden does not rest: {warden}")

    def wait_until_serving(self):
        for package in PACKAGES:
            eventually(lambda package=package: self._require_serving(package))

    def _require_serving(self, package):
        answer = self.connection.call(f"{package}.ping")
        if "no version to return to" in answer.get("message", ""):  # we killed it too often
            self.connection.ask(StartRequest(package))
        require("error" not in answer, f"{package} did not recover: {answer}")
