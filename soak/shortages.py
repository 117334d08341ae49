"""A runtime that runs short of descriptors, processes or disk: clear errors, then recovery."""

import contextlib
import os
import re
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor
from random import Random

from soak import gauges, kinds
from soak.commands import Lane
from soak.processes import Snapshot
from soak.rig import Rig, listed
from soak.verdict import eventually, require
from supervisor._api.packages import StartRequest, StopRequest

_LANES = 4
# A new limit retires the pool of keepers, which frees about so many descriptors.
_FREED = 12


@contextlib.contextmanager
def _limited(service, which, soft):
    before = resource.prlimit(service.runtime.pid, which)
    resource.prlimit(service.runtime.pid, which, (soft, before[1]))
    yield
    resource.prlimit(service.runtime.pid, which, before)


def _few_descriptors(service, spare):
    soft = service.runtime.descriptors() - _FREED + spare if spare else 3
    return _limited(service, resource.RLIMIT_NOFILE, soft)


def _few_processes(service, spare):
    """The limit counts all of the user's threads, so others can make it tighter or looser."""
    statuses = [process.read("status") for process in Snapshot().everyone]
    ours = [status for status in statuses if f"\nUid:\t{os.getuid()}\t" in status]
    threads = sum(int(re.search(r"\nThreads:\t(\d+)", status)[1]) for status in ours)
    return _limited(service, resource.RLIMIT_NPROC, threads + spare if spare else 1)


@contextlib.contextmanager
def _little_disk(service, spare):
    ballast, room = service.state / "ballast", os.statvfs(service.state)
    ballast.write_bytes(bytes(max(0, room.f_bavail - spare) * room.f_frsize))
    yield
    ballast.unlink()


# How to cause each, the most that is worth leaving spare, and words that make an error clear.
SHORTAGES = {
    "descriptors": (_few_descriptors, 24, "open files|descriptors"),
    "processes": (_few_processes, 8, "temporarily unavailable|new thread"),
    "disk": (_little_disk, 24, "No space left|disk is full"),
}


def _run_commands(lane):
    for number, kind in enumerate(kinds.SIMPLE):
        lane.run(kind, number)


def _work(rig, lanes, random):
    """Some of everything. Returns the keyed operation, which may be left unsettled."""
    pool, operation = ThreadPoolExecutor(len(lanes)), rig.keyed.draw(random)
    commands = pool.map(_run_commands, lanes)
    rig.keyed.attempt(rig.lane.connection, operation)
    rig.changes.promote_and_undo()
    list(commands)
    pool.shutdown()
    return operation


def run(name, service, seed, levels):
    """With nothing to spare, and then at `levels` other levels, where things fail half done."""
    shortage, most, clear_words = SHORTAGES[name]
    if name == "disk":
        service.state.mkdir()
        mount = ["mount", "-t", "tmpfs", "-o", "size=4m,mode=700", "soak", service.state]
        subprocess.run(mount, check=True)
    rig, random = Rig(service), Random(f"{seed} {name}")
    lanes = [Lane(rig, f"lane-{number}") for number in range(_LANES)]
    rig.keyed.settle(rig.lane.connection, _work(rig, lanes, random))
    rig.killer.wait_until_serving()
    first = eventually(lambda: gauges.read(service))
    spares = [0, *random.sample(range(1, most + 1), min(levels, most))]
    for spare in spares:
        with rig.troubles.during(name):
            with shortage(service, spare):
                if name == "disk" and not spare:
                    rig.killer.kill("runtime", random)  # it must come up on a full disk too
                operation = _work(rig, lanes, random)
                # A worker must start in the shortage too, and fail to without blame.
                for request in (StopRequest("keeps"), StartRequest("keeps")):
                    mark = rig.troubles.mark()
                    if "error" in (answer := rig.lane.connection.ask(request)):
                        rig.troubles.excuse(mark, request.op, answer)
            rig.lane.connection.ask(StartRequest("keeps"))
            rig.killer.wait_until_serving()
        require(rig.troubles.excused, "nothing failed, so there was no shortage")
        unclear = [each for each in rig.troubles.messages if not re.search(clear_words, each)]
        require(not unclear, f"with {spare} to spare, errors do not name the cause: {unclear}")
        rig.keyed.settle(rig.lane.connection, operation)
    rig.keyed.settle(rig.lane.connection, _work(rig, lanes, random))
    rig.end_what_is_kept()  # a worker that started in a shortage keeps that warden
    eventually(lambda: gauges.require_flat(service, first))
    rig.finish()
    yield f"{len(spares)} levels, each recovered from; clear errors: {listed(rig.troubles.excused)}"
