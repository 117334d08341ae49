"""Restarts on one core under a log that nobody reads, and at last takes the state folder away."""

import contextlib
import os
from random import Random

from soak.changes import Changes
from soak.processes import Snapshot
from soak.service import Connection
from soak.troubles import Troubles
from soak.verdict import eventually, require
from supervisor._api.calls import ToolsRequest
from supervisor._api.packages import StartRequest, StopRequest

PACKAGES = [f"crowd{number}" for number in range(9)]  # over twice what one core starts at a time


def run(service, seed, restarts):
    random = Random(seed)
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    os.mkfifo(service.log)
    unread = os.open(service.log, os.O_RDWR)
    service.start()
    changes = Changes(service, Troubles())
    for package in PACKAGES * 2:  # so that each has a version to be rolled back to
        changes.promote(package)
    for _ in range(restarts):
        service.kill()
        eventually(service.require_no_orphans)
        service.start()
        with contextlib.closing(Connection(service)) as connection:
            package = random.choice(PACKAGES)
            for change in (StopRequest, StartRequest):  # each logs more than the pipe holds
                answer = connection.ask(change(package, reason="x" * 70_000))
                require("error" not in answer, f"{change.op} gave {answer}")
            listed = connection.ask(ToolsRequest())
        missing = {*PACKAGES} - {tool["name"].partition(".")[0] for tool in listed["tools"]}
        require(not missing, f"after a restart {missing} did not serve: {listed['unavailable']}")
    changes.audit(workers_killed=0)
    changes.connection.close()
    service.state.rename(service.state.with_name("moved"))
    require(service.wait() == 1, "serve did not report the loss of its state folder")
    left = Snapshot().descendants(os.getpid())
    require(not left and not service.state.exists(), f"it left {left}, or made its folder again")
    os.close(unread)
    yield f"{len(PACKAGES)} packages served after each of {restarts} restart(s); none was blamed"
