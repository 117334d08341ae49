"""Keeps a fleet at work through every kind of fault, and counts the promises that were broken."""

import argparse
import faulthandler
import os
import statistics
import sys
import threading
import time
import traceback
from random import Random

from soak.fleet.callers import ANSWER_SECONDS, Caller, Commands
from soak.fleet.evidence import KINDS, Evidence
from soak.fleet.faults import FAULTS, LEASE, Injector
from soak.fleet.promotions import Promoter
from soak.rig import listed
from soak.service import Service
from soak.verdict import Broken, eventually, require
from support import cluster

_CALLERS_OF_EACH_KIND = 2
_LONGEST_FAULT_SECONDS = 600


def parse():
    parser = argparse.ArgumentParser("python -m soak.fleet", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=Random().randrange(10**6), help="replays a run's choices")
    add("--rounds", type=int, default=3, help="each has every kind of fault once")
    add("--fault", choices=FAULTS, action="append", help="only this one; may be repeated")
    return parser.parse_args()


class Soak:
    def __init__(self, seed):
        self.seed = seed
        self.evidence = Evidence(cluster.shared() / "evidence")
        for node in cluster.nodes():
            (cluster.local_of(node) / "workspace").mkdir()
        options = ["--ray", cluster.RAY_ADDRESS, "--lease", str(LEASE)]
        self.service = Service(cluster.local(), options)
        self.service.start()
        self.commands = Commands(LEASE)
        self.promoter = Promoter(self._random("promoter"), self.evidence, self.service)
        parts = self.evidence, self.service, self.commands, self.promoter
        self.injector = Injector(self._random("faults"), *parts)
        self.callers = [
            Caller(kind, self._random(f"{kind} {number}"), *parts)
            for kind in KINDS
            for number in range(_CALLERS_OF_EACH_KIND)
        ]

    def _random(self, user):
        return Random(f"{self.seed} {user}")

    def run(self, faults, rounds):
        eventually(lambda: require(not self.promoter.offer("good"), "nothing could be promoted"))
        self.injector.wait_for_recovery("the start")
        stopping, order = threading.Event(), self._random("order")
        threads = [
            threading.Thread(target=each.run, args=[stopping], daemon=True)
            for each in [self.promoter, *self.callers]
        ]
        for thread in threads:
            thread.start()
        for _ in range(rounds):
            for name in order.sample(faults, len(faults)):
                faulthandler.dump_traceback_later(_LONGEST_FAULT_SECONDS, exit=True)
                print(self.injector.inject(name), flush=True)
        stopping.set()
        deadline = time.monotonic() + ANSWER_SECONDS
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))
            self.evidence.check(not thread.is_alive(), "calls with no answer", "at the end")
        require(not any(thread.is_alive() for thread in threads), "a caller is still waiting")
        for caller in self.callers:
            caller.repeat_every_key()
        self._shut_down()

    def _shut_down(self):
        self.commands.close()
        self.service.shut_down()
        witnesses = {work.witness for caller in self.callers for work in caller.work}
        for witness in witnesses:
            self.evidence.check(not witness.is_held(), "survivors", f"{witness.path} at the end")
        for machine in [cluster.HEAD, *cluster.nodes()]:
            try:  # Ray ends an actor in its own time
                eventually(lambda at=machine: require(not cluster.guests(at), "some remain"))
            except Broken:
                for process in cluster.guests(machine):
                    self.evidence.check(False, "survivors", f"on {machine} at the end: {process}")

    def report(self):
        evidence = self.evidence
        for caller in self.callers:
            caller.audit()
        candidates = [f"{kind} candidates" for kind in ("good", "bad", "bad on one node")]
        print()
        for topic in [*KINDS, "keys", "resolved", *candidates, "faults", "faults during work"]:
            print(f"{topic}: {listed(evidence.counts_of(topic))}")
        if recoveries := self.injector.recoveries:
            median = statistics.median(seconds for seconds, _ in recoveries)
            longest, name = max(recoveries)
            print(f"recovery: median {median:.1f} s, longest {longest:.1f} s ({name})")
        print()
        for name, found in evidence.violations.items():
            print(f"{name}: {len(found)}")

    def complaints(self, faults):
        broken = [name for name, found in self.evidence.violations.items() if found]
        happened = self.evidence.counts_of("faults during work")
        return broken + [f"never during work: {name}" for name in faults if name not in happened]


def main():
    options, began = parse(), time.monotonic()
    if not cluster.is_inside():
        sys.exit("This runs only inside the tests' cluster. Use `make soak-fleet`.")
    print(f"seed {options.seed}, {len(cluster.nodes())} nodes, a lease of {LEASE} s", flush=True)
    faults, complaints = options.fault or list(FAULTS), []

    def note_crash(crash):
        traceback.print_exception(crash.exc_value)
        complaints.append(f"a thread raised {crash.exc_value!r}")

    threading.excepthook = note_crash
    soak = Soak(options.seed)
    try:
        soak.run(faults, options.rounds)
    except Broken as error:
        complaints.append(str(error))
    soak.report()
    if complaints := complaints + soak.complaints(faults):
        print(
            "\nThe end of the head's log:",
            *soak.service.log.read_text().splitlines()[-30:],
            sep="\n",
        )
        print(f"FAILED: {'; '.join(complaints)}. SEED={options.seed} makes the same choices.")
        sys.stdout.flush()
        os._exit(1)  # threads may be waiting for answers, and the cluster ends with us
    print(f"passed in {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
