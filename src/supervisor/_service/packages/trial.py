"""A canary while this runtime tries it: its generation, its counts, and which calls it gets.

`canaries.py` starts and ends a trial; this module changes nothing in the history.
"""

import dataclasses
import random
import time
from collections.abc import Callable
from typing import Any

import trio

from supervisor._common.tasks import Notifier
from supervisor._service.storage import ChangeTerms
from supervisor._service.workers import Generation, RuntimeHost
from supervisor._store import Canary, Counts, NewEvent

# Not the module's own generator, which a program that hosts a runtime may seed for itself.
_chance = random.Random().random


class Trial:
    """`start` starts a generation of the canary. `on_failure` is called once it has a `fault`."""

    def __init__(
        self,
        host: RuntimeHost,
        package: str,
        canary: Canary,
        start: Callable[[], Generation],
        on_failure: Callable[[], None],
    ) -> None:
        self.package = package
        self.canary = canary
        self.generation: Generation | None = None
        self.fault: str | None = None  # why it is to be withdrawn; it gets no call meanwhile
        self.next_attempt = {"withdraw": 0.0, "promote": 0.0}  # the earliest, on trio's clock
        self._host = host
        self._start = start
        self._on_failure = on_failure
        self._began = time.monotonic()
        self._next_start = 0.0
        self._first_due: dict[Canary, float] = {}  # when it had enough good calls for these terms
        self._last_wait: str | None = None
        self._changed = Notifier()

    @property
    def counts(self) -> Counts:
        return self._host.recorder.summary.counts_of(self.package, self.canary)

    @property
    def running(self) -> Generation | None:
        """Its generation, if that can take a call now."""
        generation = self.generation
        return generation if generation and generation.state == "canary" else None

    def has_answered_earlier_calls(self) -> bool:
        """Whether the calls that it had when this was first asked have ended.

        A call that hangs fails long after the good ones beside it have been counted.
        """
        due = self._first_due.setdefault(self.canary, time.monotonic())
        running = self.running
        return running is not None and not running.has_call_older_than(due)

    def log_wait(self, reason: str) -> None:
        """Say why the trial goes on, but not at every call."""
        if reason != self._last_wait:
            self._last_wait, digest = reason, self.canary.digest
            self._host.store.log("canary_waits", package=self.package, digest=digest, reason=reason)

    def details(self) -> dict[str, Any]:
        """For the event that ends it."""
        return {"canary": self.canary.percent, **dataclasses.asdict(self.counts)}

    def withdrawal(self, terms: ChangeTerms, why: str | None = None) -> NewEvent:
        event = terms.event("canary_withdrawn", self.package, self.canary.digest)
        return event._replace(reason=why or terms.reason, details=self.details())

    # Which calls it gets.

    def wants(self, tool: str, incumbent: Generation, *, is_keyed: bool) -> bool:
        """It gets the call only if it also turns out to have the tool."""
        if tool not in incumbent.tools:
            return True
        # A later call may ask about a job, and only the version that started it can answer.
        if self._has_jobs(incumbent):
            self.log_wait("the incumbent has started a job, and so gets the calls")
            return False
        if self.running and self._has_jobs(self.running):
            return True
        return not is_keyed and _chance() * 100 < self.canary.percent

    def _has_jobs(self, generation: Generation) -> bool:
        return generation.last_job_start > self._began or generation.has_running_jobs

    async def wait_running(self, patience: float) -> Generation | None:
        """Start its generation if need be, as after a restart of the runtime."""
        if self.generation and self.generation.state == "draining":  # its promotion was undone
            self.generation = None
        if not (self.generation or self.fault) and trio.current_time() >= self._next_start:
            self.generation = self._start()
        with trio.move_on_after(patience):
            await self._changed.until(
                lambda: not (self.generation and self.generation.state == "starting")
            )
        return self.running

    # Its generation.

    def adopt(self, candidate: Generation) -> None:
        """One that has died since it was ready is left out, and the next call starts another."""
        if candidate.state == "ready":
            self.generation = candidate
            candidate.try_out()

    def release(self) -> list[Generation]:
        """Retire its generation and return that, unless it has become the active one."""
        generation, self.generation = self.generation, None
        self._changed.notify()
        if generation is None or generation.state == "active":
            return []
        generation.retire()
        return [generation]

    def on_generation_changed(self, generation: Generation) -> None:
        if generation.state == "ready":
            generation.try_out()
        else:
            self.generation, failure = None, generation.failure
            if failure and failure.kind not in ("host", "crowded"):
                what = "crashed" if generation.tools else "cannot start"
                self.fault = f"it {what}: {failure.cause}"
                self._on_failure()
            elif failure and not generation.tools:
                self.log_wait(f"it cannot start for now: {failure.cause}")
                self._next_start = trio.current_time() + self._host.timings.longest_back_off
        self._changed.notify()
