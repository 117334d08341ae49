"""The mix: commands, changes, keyed calls and kills, all at once, in rounds with a rest between."""

import contextlib
import itertools
import os
import threading
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from random import Random

from soak import gauges, kinds
from soak.changes import FLAWS
from soak.commands import Lane
from soak.kills import TARGETS
from soak.public_clients import PublicClients
from soak.rig import Rig, listed
from soak.service import Connection
from soak.verdict import eventually, require

LANES = 12
_SHARING_THREADS = 4
_COMMANDS_PER_KEY = 40
_COMMANDS_PER_CANCELLATION = 40

# Each round has a fifth of the commands: whom it kills, and whether it changes versions. From the
# third on one runtime serves, and in the last its warden, keepers and worker live long too.
_ALL_BUT_RUNTIME = ["worker", "keeper", "keeper", "warden"]
ROUNDS = [
    (TARGETS, True),
    (TARGETS, True),
    (_ALL_BUT_RUNTIME, True),
    (_ALL_BUT_RUNTIME, True),
    ([], False),
]
_ROUNDS_BEFORE_BASELINE = 3


class Mix:
    def __init__(self, service, seed, commands, kill_every):
        self.rig = Rig(service)
        self.clients = PublicClients(self.rig)
        self.right = Counter()
        self.sent = 0
        self._seed = seed
        self._round_size = commands // len(ROUNDS)
        self._kill_every = kill_every
        self._lanes = [Lane(self.rig, f"lane-{number}") for number in range(LANES)]
        self._pool = ThreadPoolExecutor(LANES + _SHARING_THREADS + 4)
        self._lock = threading.Lock()
        self._over = threading.Event()

    def run_round(self, number, targets, changing):
        """The seed fixes each actor's choices, and the scheduler how they interleave."""
        start, size = self.sent, self._round_size
        self._over.clear()
        commands = self._draw_commands(self._random(number, "commands"))
        actors = [(self._run_commands, lane, commands) for lane in self._lanes]
        actors.append((self._make_keyed_calls, self._random(number, "keys")))
        actors += [(self._share_a_client,)] * _SHARING_THREADS + [(self._cancel_calls,)]
        if changing:
            actors.append((self._make_changes, self._random(number, "changes")))
        running = [self._pool.submit(*actor) for actor in actors]

        def wait_for(count):
            while True:
                for ended in wait(running, 0.01, FIRST_EXCEPTION).done:
                    ended.result()
                if self.sent >= count:
                    return

        random = self._random(number, "kills")
        victims = targets * (size // self._kill_every // len(TARGETS))
        victims = victims or targets[number % 2 :: 2]  # a short run shares them between two rounds
        random.shuffle(victims)
        for index, target in enumerate(victims):
            wait_for(max(self.sent + 20, start + (index + random.random()) * size / len(victims)))
            self.rig.killer.strike(target, random)
        wait_for(start + size)
        self._over.set()
        for ended in wait(running, return_when=FIRST_EXCEPTION).done:
            ended.result()

    def _random(self, number, actor):
        return Random(f"{self._seed} {number} {actor}")

    def _draw_commands(self, random):
        yield from kinds.ALL  # so that the shortest run has each
        weights = list(itertools.accumulate(kind.weight for kind in kinds.ALL))
        while True:
            yield from random.choices(kinds.ALL, cum_weights=weights, k=100)

    def _run_commands(self, lane, commands):
        with contextlib.closing(lane.connection):
            while not self._over.is_set():
                with self._lock:
                    self.sent += 1
                    kind, number = next(commands), self.sent
                if lane.run(kind, number):
                    with self._lock:
                        self.right[kind.name] += 1
                else:
                    time.sleep(0.1)  # or refusals would make up the count

    def _paced(self, commands):
        """Yields at once, and then after every so many commands, until the round is over."""
        due = 0
        while not self._over.wait(0.01):
            if self.sent >= due:
                due = self.sent + commands
                yield

    def _share_a_client(self):
        while not self._over.is_set():
            self.clients.call()

    def _cancel_calls(self):
        for _ in self._paced(_COMMANDS_PER_CANCELLATION):
            self.clients.cancel_a_call()

    def _make_changes(self, random):
        changes, deck = self.rig.changes, []
        with contextlib.closing(changes.connection):
            for _ in self._paced(min(2 * self._kill_every, self._round_size // 3)):
                deck = deck or random.sample(["good", "flawed", "undone", "backup"], 4)
                if (step := deck.pop()) == "undone":
                    changes.promote_and_undo()
                elif step == "backup":
                    changes.back_up()
                else:
                    changes.promote(flaw=random.choice(FLAWS) if step == "flawed" else "")

    def _make_keyed_calls(self, random):
        keyed, service = self.rig.keyed, self.rig.service
        with (
            contextlib.closing(Connection(service)) as ours,
            contextlib.closing(Connection(service)) as rivals,
        ):
            for _ in self._paced(_COMMANDS_PER_KEY):
                operation = keyed.draw(random)
                rival = self._pool.submit(keyed.attempt, rivals, operation)
                keyed.attempt(ours, operation)
                rival.result()
                keyed.settle(ours, operation)
                earlier = list(keyed.done)
                keyed.attempt(ours, earlier[int(random.random() * len(earlier))])


def run(service, seed, commands, kill_every):
    mix, began = Mix(service, seed, commands, kill_every), time.monotonic()
    rig, first, last = mix.rig, None, None
    for number, (targets, changing) in enumerate(ROUNDS, start=1):
        mix.run_round(number, targets, changing)
        rig.end_what_is_kept()
        rig.changes.audit(rig.killer.counts["worker"])
        mix.clients.audit()
        if number <= _ROUNDS_BEFORE_BASELINE:
            first = eventually(lambda: gauges.read(service))
        else:
            last = eventually(lambda first=first: gauges.require_flat(service, first))
        if commands >= 10_000:
            seconds, load = time.monotonic() - began, os.getloadavg()[0]
            yield f"round {number}: {mix.sent:,} commands, {seconds:.0f} s, load {load:.1f}"
    missing = {kind.name for kind in kinds.ALL} - mix.right.keys()
    require(not missing, f"these never gave their own result: {missing}")
    require(mix.clients.counts["cancelled"], "no call of a public client was cancelled")
    mix.clients.close()
    rig.finish()
    yield f"commands: {mix.sent:,} of {len(mix.right)} kinds, {mix.right.total():,} undisturbed"
    yield f"kills: {listed(rig.killer.counts)}"
    yield f"errors that kills explain: {listed(rig.troubles.excused)}"
    yield f"changes: {listed(rig.changes.counts)}"
    yield f"keys: {len(rig.keyed.done):,}, one effect each; {listed(rig.keyed.counts)}"
    yield f"calls of the public clients, none sent twice: {listed(mix.clients.counts)}"
    yield f"at rest: {gauges.describe(first, last)}"
