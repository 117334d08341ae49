"""Zombies, descriptors and memory, read while the runtime is at rest."""

import os
from typing import NamedTuple

from soak.processes import Snapshot
from soak.verdict import require

# The pool's size varies, and the runtime holds a socket, a pidfd and two pipes for each keeper.
_DESCRIPTORS_PER_KEEPER = 4
_SPARE_DESCRIPTORS = 2
# The allocator's and SQLite's caches fill slowly.
_SPARE_KIB = 6 * 1024


class Reading(NamedTuple):
    descriptors: int
    kib: int


def read(service):
    """The largest reading of each role. Raises `Broken` unless all is at rest."""
    roles, everyone = service.roles(), Snapshot().descendants(os.getpid())
    zombies = [each for each in everyone if each.state == "Z"]
    require(not zombies, f"zombies: {zombies}")
    known = {each.pid for group in roles.values() for each in group}
    survivors = [each for each in everyone if each.pid not in known]
    require(not survivors, f"survivors at rest: {survivors}")
    counts = (len(roles["warden"]), len(roles["worker"]))
    require(counts == (1, len(service.packages)), f"wardens and workers at rest: {counts}")
    readings = {
        role: Reading(max(p.descriptors() for p in group), max(p.memory() for p in group))
        for role, group in roles.items()
    }
    require(all(each.state == "S" for each in everyone), "a process is busy at rest")
    pool = [each.pid for each in roles["keeper"]]
    require(pool == [each.pid for each in service.roles()["keeper"]], "the pool does not rest")
    descriptors, kib = readings["runtime"]
    return readings | {"runtime": Reading(descriptors - _DESCRIPTORS_PER_KEEPER * len(pool), kib)}


def require_flat(service, first):
    readings = read(service)
    for role, now in readings.items():
        grown = f"from {first[role]} to {now}"
        spare = first[role].descriptors + _SPARE_DESCRIPTORS - now.descriptors
        require(spare >= 0, f"the {role}'s descriptors grew {grown}")
        require(now.kib <= first[role].kib + _SPARE_KIB, f"the {role}'s memory grew {grown}")
    return readings


def describe(first, last):
    return "; ".join(
        f"{role} {first[role].descriptors} to {now.descriptors} fds, "
        f"{first[role].kib / 1024:.1f} to {now.kib / 1024:.1f} MiB"
        for role, now in last.items()
    )
