"""Seeded interleavings of call, promote, rollback, worker death and shutdown, against a model.

A round admits a few operations without waiting for any, and only then collects their answers.
MODEL_SEEDS=200 runs more seeds; a failing seed replays the same operations.
"""

import os
import random
import signal

import pytest

from supervisor._common.location import Location
from supervisor._store.verification import verify
from supervisor.errors import SupervisorError
from support import processes
from support.running import failure, has_ended
from support.versions import digest, given, held_call, kinds, opened, recorded, spoil

GOOD = ["v1", "v2", "v3", "v4"]
ROUNDS_A_RUNTIME = 3


class Model:
    """The working versions as a stack, the active one on top. Each method gives the answer due."""

    def __init__(self, *stack):
        self.stack = list(stack)
        self.kinds = ["promoted"] * len(stack)
        self.crashes = 0

    @property
    def active(self):
        return self.stack[-1]

    def _switch(self, kind, stack):
        self.stack, self.crashes = stack, 0
        self.kinds.append(kind)

    def promote(self, label, expect):
        if expect not in (None, self.active):
            return "CONFLICT"
        if label not in GOOD:
            self.kinds.append("rejected")
            return "CANDIDATE_REJECTED"
        if label != self.active:
            self._switch("promoted", [*(each for each in self.stack if each != label), label])
        return digest(label)

    def rollback(self):
        if len(self.stack) == 1:
            return "NOT_FOUND"
        self._switch("rolled_back", self.stack[:-1])
        return digest(self.active)

    @property
    def survives_a_crash(self):
        return self.crashes < 2 or len(self.stack) > 1

    def crash(self):
        self.kinds.append("crashed")
        self.crashes += 1
        if self.crashes == 3:
            self.rollback()


async def outcome(work):
    try:
        return await work.result()
    except SupervisorError as error:
        return error.code


class Run:
    def __init__(self, seed, begin, nursery, new_gate):
        self.random = random.Random(seed)
        self.model = Model("v1", "v2")
        self.begin, self.nursery, self.new_gate = begin, nursery, new_gate

    async def deaths(self, runtime):
        for _ in range(self.random.choice([0, 0, 1, 3])):
            if self.model.survives_a_crash:
                await failure("WORKER_LOST", runtime.call("demo.crash"))
                self.model.crash()
                assert await runtime.call("demo.which") == self.model.active

    async def change(self, runtime):
        if self.random.random() < 0.35:
            return await self.begin(runtime.rollback("demo")), self.model.rollback()
        label = self.random.choice([*GOOD, "bad"])
        expect = self.random.choice([None, None, self.model.active, self.random.choice(GOOD)])
        work = runtime.promote("demo", digest(label), expect and digest(expect))
        return await self.begin(work), self.model.promote(label, expect)

    async def round(self, runtime, *, shuts_down):
        await self.deaths(runtime)
        gate, served = self.new_gate(), set()
        worker = await runtime.call("demo.pid")
        held = await held_call(self.nursery, runtime, gate)
        held_is_due, answers, actives = {self.model.active}, [], [self.model.active]
        for _ in range(self.random.randint(1, 2)):
            work, due = await self.change(runtime)
            actives.append(self.model.active)
            call = await self.begin(runtime.call("demo.which"))
            answers += [(work, {due}), (call, served)]
        served.update(actives)
        if self.random.random() < 0.6:
            await answers[0][0].settled.wait()
            # Its generation is draining now, so its death is no crash of the package's.
            if actives[1] != actives[0] and self.random.random() < 0.5:
                os.kill(worker, signal.SIGKILL)
                await processes.until(lambda: has_ended(worker))
                held_is_due = {"WORKER_LOST"}
                served.add("WORKER_LOST")
        if shuts_down:
            drain = self.random.choice([0, 50])
            answers.append((await self.begin(runtime.shutdown(drain)), {None}))
            await failure("SHUTTING_DOWN", runtime.call("demo.which"))
            if not drain:
                held_is_due = {"SHUTTING_DOWN", *held_is_due & {"WORKER_LOST"}}
                served.add("SHUTTING_DOWN")
                await held.settled.wait()
        gate.open()
        for work, allowed in [*answers, (held, held_is_due)]:
            assert await outcome(work) in allowed
        assert (recorded().digest, kinds()) == (digest(self.model.active), self.model.kinds)


@pytest.mark.parametrize("seed", range(int(os.environ.get("MODEL_SEEDS", 2))))
async def test_the_runtime_agrees_with_the_model(seed, begin, nursery, new_gate):
    given("v1", "v2", staged=["v3", "v4", "bad"])
    spoil("bad")
    run = Run(seed, begin, nursery, new_gate)
    for _ in range(2):
        async with opened() as runtime:
            for left in reversed(range(ROUNDS_A_RUNTIME)):
                await run.round(runtime, shuts_down=not left)
            assert processes.alive() == []
    assert verify(Location("."))["ok"]
