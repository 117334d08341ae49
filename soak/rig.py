"""A serving runtime with its packages, and all that keeps watch on it."""

from soak import kinds
from soak.changes import Changes
from soak.commands import Lane
from soak.keyed import Keyed
from soak.kills import Killer
from soak.processes import Witness
from soak.service import PACKAGES
from soak.troubles import Troubles
from soak.verdict import require
from supervisor._api.packages import StartRequest, StopRequest


class Rig:
    def __init__(self, service):
        self.service = service
        self.troubles = Troubles()
        self.kept = Witness(service.workspace / "kept.witness")
        self.changes = Changes(service, self.troubles)
        self.keyed = Keyed(service, self.troubles)
        self.killer = Killer(service, self.troubles)
        self.lane = Lane(self, "main")
        service.start()
        for package in PACKAGES:
            self.changes.promote(package)

    def end_what_is_kept(self):
        """Daemons and named jobs live as long as their generation, and no longer."""
        self.lane.run(kinds.KEPT_DAEMON, 0)
        require(self.kept.is_held(), "a kept daemon did not outlive its call")
        stopped = self.lane.connection.ask(StopRequest("keeps"))
        require(not self.kept.is_held(), f"a daemon or a job outlived its generation: {stopped}")
        started = self.lane.connection.ask(StartRequest("keeps"))
        require("error" not in started, f"start gave {started}")

    def finish(self):
        self.keyed.audit(self.lane.connection)
        self.changes.require_recorded_version_serves()
        self.lane.run(kinds.KEPT_DAEMON, 0)  # for the shutdown to end
        self.service.shut_down()
        self.changes.audit(self.killer.counts["worker"])


def listed(counts):
    return ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items())) or "none"
