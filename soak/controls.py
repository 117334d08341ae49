"""Plants each kind of fault, to show that the soak would see it."""

import contextlib
import dataclasses
import os
from random import Random

from soak import gauges, kinds
from soak.processes import look_at
from soak.public_clients import PublicClients
from soak.rig import Rig
from soak.rollouts import controls as rollouts
from soak.verdict import Broken, eventually, require


def _planted(rig):
    """Yields the words of each complaint that is due, and the check that must make it."""
    service, lane, echo = rig.service, rig.lane, kinds.SIMPLE[0]
    first = eventually(lambda: gauges.read(service))
    for what in ("memory", "descriptors"):
        lane.connection.call("work.leak", {"what": what})
        yield f"{what} grew", lambda: gauges.require_flat(service, first)
    lane.connection.call("work.leak", {"what": "zombie"})
    yield "zombies", lambda: gauges.read(service)

    yield "gave", lambda: lane.run(dataclasses.replace(echo, script="echo wrong"), 0)
    lost = dataclasses.replace(echo, script="kill -KILL $PPID")  # its keeper, and no kill of ours
    yield "EXEC_KEEPER_LOST", lambda: lane.run(lost, 0)
    yield "survivor", lambda: lane.run(dataclasses.replace(kinds.KEPT_DAEMON, outlives=False), 0)

    operation = rig.keyed.draw(Random(0))
    rig.keyed.settle(lane.connection, operation)
    with (rig.keyed.effects / operation.key).open("a") as effects:
        effects.write("again\n")
    yield "took effect 2 times", lambda: rig.keyed.audit(lane.connection)

    with contextlib.closing(PublicClients(rig)) as clients:
        clients.call()
    clients.ledger.write_text(clients.ledger.read_text() * 2)
    yield "sent twice", clients.audit

    rig.changes.acknowledged.append(("never made", "0" * 64))
    yield "was lost", lambda: rig.changes.audit(0)

    yield from rollouts.planted(rig)

    stray = look_at(os.posix_spawnp("sleep", ["sleep", "55"], {}))
    yield "orphans", service.require_no_orphans
    yield "survivors of the shutdown", service.shut_down
    stray.kill()


def _require_complaint(words, check):
    try:
        check()
    except Broken as complaint:
        require(words in str(complaint), f"{words!r} was due, and not: {complaint}")
    else:
        raise Broken(f"a planted fault went unseen: {words}")


def run(service):
    seen = 0
    for words, check in _planted(Rig(service)):
        # The gauges first complain of a runtime that is not yet at rest.
        eventually(lambda words=words, check=check: _require_complaint(words, check))
        seen += 1
    yield f"{seen} planted faults, all seen"
