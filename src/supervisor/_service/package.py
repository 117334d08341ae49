"""One package's name: which generation serves it, and what happens when that one fails."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator, Callable
from typing import Any

import trio

from supervisor._service.generation import Generation
from supervisor._service.request import Request
from supervisor._service.services import Changes, Services
from supervisor._service.start_queue import StartPriority
from supervisor._service.worker_process import Failure
from supervisor._store import AUTOMATIC, PackageState, seconds_since
from supervisor._worker import ToolInfo
from supervisor.errors import SupervisorError

CRASHES_TO_CONDEMN = 3
# Until a version has failed so often, its rollback waits for a target that the machine holds up.
_CRASHES_TO_PASS_OVER = 5

NewGeneration = Callable[[str, str, Callable[[Generation], None], StartPriority], Generation]


class Package:
    """Changes take a `turn`. Calls never do, so the incumbent serves through any change."""

    def __init__(
        self, services: Services, name: str, standing: PackageState, new_generation: NewGeneration
    ) -> None:
        self.name = name
        self.standing = standing
        # Taken before `turn`, never within it. A gate is slow, and must hold up no rollback.
        self.gate_turn = trio.Lock()
        self._lock = trio.Lock()
        self._services = services
        self._new_generation = new_generation
        self._current: Generation | None = None
        # Counts the changes, so that a recovery can tell that it has been overtaken.
        self._tenure = 0
        self._recovering = False
        self._back_off = 0.0
        self._start_error: SupervisorError | None = None
        self._start_priority = StartPriority.USE
        self._left_alone_until = self._end_of_rest(standing)
        self._changes = Changes()

    async def generation(self) -> Generation:
        """The active generation, started if need be. No checkpoint follows its choice."""
        seen = self._start_error
        while not (self._current and self._current.state == "active"):
            digest = self._digest_to_serve()
            if self._start_error and self._start_error is not seen:
                raise SupervisorError(self._start_error.code, self._start_error.message)
            if self._current is None and not self._recovering:
                self._start(digest)
            await self._changes.wait()
        return self._current

    def _digest_to_serve(self) -> str:
        standing = self.standing
        if standing.stopped:
            raise stopped_error(self.name)
        if standing.digest is None:
            message = f"{self.name} has no active version. Promote one."
            raise SupervisorError("NOT_FOUND", message)
        given_up = standing.unavailable
        if given_up and trio.current_time() < self._left_alone_until:
            raise SupervisorError(
                "UNAVAILABLE",
                f"{self.name} has failed and has no version to return to. Promote a mended one, "
                f"or try this one again with `supervisor start {self.name}`: {given_up.reason}",
            )
        return standing.digest

    def _end_of_rest(self, standing: PackageState) -> float:
        """When an unavailable version may be tried again, on trio's clock, which nobody sets."""
        now = trio.current_time()
        if standing.unavailable is None:
            return now
        age = seconds_since(standing.unavailable.at)
        if age < 0:  # the clock was set back, by an amount that is not known
            return now
        return now + self._services.timings.crash_window - age

    def _start(self, digest: str) -> None:
        priority, self._start_priority = self._start_priority, StartPriority.USE
        self._current = self._new_generation(self.name, digest, self._on_change, priority)

    def _install(self, standing: PackageState, generation: Generation | None) -> None:
        self.standing, self._current = standing, generation
        self._tenure += 1
        self._recovering, self._back_off, self._start_error = False, 0.0, None
        self._start_priority = StartPriority.USE
        self._left_alone_until = self._end_of_rest(standing)
        self._changes.announce()
        self._services.news.announce()

    @property
    def is_changing(self) -> bool:
        return self._lock.locked()

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """One change at a time, each starting from what the history says."""
        services = self._services
        async with self._lock:
            recorded = await services.in_store(services.store.history.state_of, self.name)
            if (
                dataclasses.replace(recorded, unavailable=self.standing.unavailable)
                != self.standing
            ):
                # A write whose outcome was unknown did land.
                await services.in_store(services.store.sync)
                await self._stand_down(recorded)
            yield

    # Changes. The caller has the turn.

    async def switch(
        self, kind: str, digest: str, request: Request
    ) -> tuple[list[ToolInfo], list[str]]:
        """Make a version active, or raise with the incumbent untouched.

        Returns its tools, and the names of the jobs that end with the change.
        """
        candidate = await self._start_candidate(digest)
        jobs = await self._commit(kind, candidate, request)
        if jobs is None:
            raise await self._rejection(candidate, request.actor)
        return list(candidate.tools.values()), jobs

    async def _start_candidate(self, digest: str) -> Generation:
        """It is ready, or disposed."""
        priority = StartPriority.CHANGE
        while True:
            self._refuse_if_hurried()
            candidate = self._new_generation(self.name, digest, self._on_change, priority)
            await candidate.wait_started()
            if candidate.state == "ready":
                return candidate
            await _discard(candidate)
            if not await candidate.wait_for_another_try():
                return candidate
            priority = priority.of_next_try()

    async def _commit(self, kind: str, candidate: Generation, request: Request) -> list[str] | None:
        """Returns the jobs that end with the swap; or None, if the candidate has failed."""
        services = self._services
        facts = {"previous": self.standing.digest, **request.facts}
        fence = request.fence(services.store, self.name)
        swapped = False
        try:
            if candidate.state == "ready":
                await services.record("promoting", self.name, candidate.digest, fence, **facts)
                await candidate.ping()
                # No hold changes between the fence and the record, so a version that is refused
                # has served no call.
                async with services.store_to_itself():
                    await services.in_store(fence)
                    if candidate.state == "ready" and not services.hurried:
                        swapped = True
                        retired = await self._swap_and_record(kind, candidate, facts)
        finally:
            if not swapped:
                await _discard(candidate)
        if not swapped:
            self._refuse_if_hurried()
            return None
        for generation in retired:
            if generation.job_names() and generation.state != "draining":
                await generation.wait_disposed()  # so that their ports are free when we answer
        return sorted(name for generation in retired for name in generation.job_names())

    async def _swap_and_record(
        self, kind: str, candidate: Generation, facts: dict[str, Any]
    ) -> list[Generation]:
        """Returns the generations that it retired. If the record fails, it swaps back."""
        before, incumbent = self.standing, self._current
        candidate.swap_in()
        by_operator = facts["actor"] != AUTOMATIC
        after = PackageState(
            candidate.digest, stopped=before.stopped, chosen_by_operator=by_operator
        )
        self._install(after, None if after.stopped else candidate)
        if incumbent and incumbent.state != "active":
            incumbent.retire()  # still starting, or already dying: nothing to swap back to
        try:
            await self._services.record(kind, self.name, candidate.digest, **facts)
        except SupervisorError:
            self._install(before, incumbent if incumbent and incumbent.state == "active" else None)
            candidate.retire()
            raise
        retired = list(filter(None, (incumbent, candidate if after.stopped else None)))
        for generation in retired:
            generation.retire()
        return retired

    def _refuse_if_hurried(self) -> None:
        if self._services.hurried:
            message = f"The change to {self.name} was abandoned: the runtime must end at once."
            raise SupervisorError("SHUTTING_DOWN", message)

    async def _rejection(self, candidate: Generation, actor: str) -> SupervisorError:
        failure = candidate.failure
        assert failure
        version = f"{self.name}@{candidate.digest[:12]}"
        if not await self._is_own_fault(candidate.digest, failure):
            message = f"{version} could not be tried, and nothing was changed: {failure.cause}"
            return SupervisorError(failure.code, message)
        note = await self._record_rejection(candidate.digest, failure, actor)
        return SupervisorError(
            "CANDIDATE_REJECTED",
            f"{version} was rejected, and nothing was changed: {failure.cause}{note}",
            package=self.name,
            digest=candidate.digest,
        )

    async def _record_rejection(self, digest: str, failure: Failure, actor: str) -> str:
        """Returns a line that says why it could not, if it could not."""
        try:
            await self._services.record(
                "rejected", self.name, digest, actor=actor, reason=failure.cause
            )
        except SupervisorError as error:
            return f"\nThe rejection is not in the history: {error.message}"
        return ""

    async def _is_own_fault(self, digest: str, failure: Failure) -> bool:
        if failure.kind == "library":
            history = self._services.store.history
            return not await self._services.in_store(history.has_served, self.name, digest)
        return failure.kind in ("start", "crash")

    async def halt(self, kind: str, standing: PackageState, request: Request) -> list[str]:
        """Stop or remove the package. The calls that it has admitted go on to their end."""
        await self._record(kind, request)
        return await self._stand_down(standing)

    async def _record(self, kind: str, request: Request) -> None:
        fence = request.fence(self._services.store, self.name)
        await self._services.record(kind, self.name, self.standing.digest, fence, **request.facts)

    async def _stand_down(self, standing: PackageState) -> list[str]:
        incumbent = self._current
        self._install(standing, None)
        if incumbent:
            incumbent.retire()
            if incumbent.state != "draining":
                await incumbent.wait_disposed()
        return incumbent.job_names() if incumbent else []

    async def resume(self, request: Request, *, first_time: bool) -> None:
        if self.standing.stopped or self.standing.unavailable or first_time:
            await self._record("started", request)
            standing = dataclasses.replace(self.standing, stopped=False, unavailable=None)
            self._install(standing, self._current)

    # Failure and recovery.

    def _on_change(self, generation: Generation) -> None:
        if generation is not self._current:
            return
        mutations = self._services.mutations
        if generation.state == "ready":
            generation.swap_in()
            if self.standing.unavailable:
                self.standing = dataclasses.replace(self.standing, unavailable=None)
                mutations.start(self._record_recovery, self._tenure)
                self._services.news.announce()
        elif generation.state == "disposed":
            self._current = None
            if generation.failure:
                self._recovering = True
                may_roll_back = not self._services.closing
                mutations.start(self._recover, generation, self._tenure, may_roll_back)
        self._changes.announce()

    async def _record_recovery(self, tenure: int) -> None:
        if tenure == self._tenure:
            digest = self.standing.digest
            await self._services.record("recovered", self.name, digest, actor=AUTOMATIC)

    async def _recover(self, lost: Generation, tenure: int, may_roll_back: bool) -> None:
        failure = lost.failure
        assert failure
        services = self._services
        # A rollback is admitted when the worker dies, unless it must wait behind another change.
        queued = self.is_changing
        try:
            if (verdict := await self._verdict(lost.digest, failure)) and may_roll_back:
                queued |= self.is_changing
                async with self.turn():
                    if tenure == self._tenure and not (queued and services.closing):
                        await self._fall_back(verdict)
        except Exception as error:  # nobody waits for this task, and calls wait for its end
            services.log("recovery_failed", package=self.name, reason=str(error))
        # Not as a mutation, which shutdown and a leaving client would wait for.
        trio.lowlevel.spawn_system_task(self._restart_later, lost, tenure)

    async def _verdict(self, digest: str, failure: Failure) -> str | None:
        """Record the failure. Returns why the version is not to be trusted, if it is not."""
        services = self._services
        if not await self._is_own_fault(digest, failure):
            services.log("worker_lost", package=self.name, digest=digest, reason=failure.cause)
            return None
        await services.record("crashed", self.name, digest, actor=AUTOMATIC, reason=failure.cause)
        if failure.kind != "crash":
            return f"it cannot start: {failure.cause}"
        window = services.timings.crash_window
        crashes = await services.in_store(services.store.history.recent_crashes, self.name, window)
        if crashes < CRASHES_TO_CONDEMN:
            return None
        return f"it crashed {crashes} times in {window:g} s: {failure.cause}"

    async def _fall_back(self, reason: str) -> None:
        services = self._services
        request = Request(AUTOMATIC, reason, heeds_holds=False)
        unfit: list[tuple[str, Failure]] = []
        targets: list[str] = []
        # One that was given up on has been through its targets, which may be many and slow.
        if not self.standing.unavailable:
            targets = await services.in_store(services.store.history.rollback_targets, self.name)
        patience_ends = trio.current_time() + services.timings.fall_back
        for target in targets:
            candidate = await self._start_candidate(target)
            # Until some version starts, the cause may be one that they all share.
            while unfit and candidate.state == "ready":
                await self._record_rejection(*unfit.pop(0), AUTOMATIC)
            if await self._commit("rolled_back", candidate, request) is not None:
                return
            failure = candidate.failure
            assert failure
            services.log("rollback_failed", package=self.name, digest=target, reason=failure.cause)
            if await self._is_own_fault(target, failure):
                unfit.append((target, failure))
            elif await self._is_worth_waiting_out(failure):
                return  # the next rollback tries this target again
            holds_others_up = services.closing or self._lock.statistics().tasks_waiting
            if holds_others_up and target != targets[-1] and trio.current_time() >= patience_ends:
                return
        digest = self.standing.digest
        event = await services.record(
            "unavailable", self.name, digest, actor=AUTOMATIC, reason=reason
        )
        self._install(dataclasses.replace(self.standing, unavailable=event), None)

    async def _is_worth_waiting_out(self, failure: Failure) -> bool:
        """Whether a target's failure is the machine's, and may yet be a brief one."""
        if failure.kind not in ("host", "crowded") or failure.code != "UNAVAILABLE":
            return False
        # From the history, since a runtime may live for only one call.
        history = self._services.store.history
        crashes = await self._services.in_store(history.recent_crashes, self.name, None)
        return crashes < _CRASHES_TO_PASS_OVER

    async def _restart_later(self, lost: Generation, tenure: int) -> None:
        services, timings, failure = self._services, self._services.timings, lost.failure
        assert failure
        restart = bool(lost.tools) or failure.kind == "crash" or await lost.wait_for_another_try()
        if tenure != self._tenure:
            return
        if failure.kind == "crowded":
            self._start_priority = lost.priority.of_next_try()
        if not restart:
            message = f"{self.name} cannot start: {failure.cause}"
            self._start_error = SupervisorError(failure.code, message)
            self._changes.announce()
        if lost.age > timings.crash_window:
            self._back_off = 0.0
        self._back_off = min(2 * self._back_off or timings.first_back_off, timings.longest_back_off)
        with trio.move_on_after(self._back_off):
            await self._changes.until(lambda: tenure != self._tenure or services.disposing)
        if tenure == self._tenure:
            self._recovering = False
            if restart and not services.closing and self.standing.digest:
                self._start(self.standing.digest)
            self._changes.announce()

    def wake(self) -> None:
        self._changes.announce()


def stopped_error(name: str) -> SupervisorError:
    message = f"{name} is stopped. Run `supervisor start {name}`."
    return SupervisorError("UNAVAILABLE", message, stopped=True)


async def _discard(candidate: Generation) -> None:
    candidate.dispose()
    await candidate.wait_disposed()
