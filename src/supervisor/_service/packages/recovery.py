"""What happens when the generation that serves a package fails.

1. Decide whose fault it is. Only the version's own failures are recorded as crashes.
2. If the version cannot start, or keeps crashing, roll back to the nearest earlier version that
   starts. With none, mark the package unavailable.
3. Otherwise restart it, after a back-off. Calls wait meanwhile.

Any change by an operator overtakes a recovery, which then does nothing more. It can tell by the
package's `revision`.
"""

import dataclasses

import trio

from supervisor._common import codes
from supervisor._service.packages.gate import Gate
from supervisor._service.packages.package import Package
from supervisor._service.packages.promotion import Promotion, is_own_fault
from supervisor._service.storage import ChangeTerms
from supervisor._service.workers import CRASHES_TO_CONDEMN, Failure, Generation
from supervisor._store import AUTOMATIC
from supervisor.errors import SupervisorError

# If a rollback target cannot start because the machine is short of resources, it is tried again
# later. It is skipped once the active version has crashed this many times.
_CRASHES_TO_SKIP_TARGET = 5


class Recovery:
    """Deals with one failure. Making one starts it."""

    def __init__(self, gate: Gate, package: Package, lost: Generation) -> None:
        assert lost.failure
        self._gate = gate
        self._package = package
        self._lost = lost
        self._failure = lost.failure
        self._revision = package.revision
        self._store = package.host.store
        self._timings = package.host.timings
        self._lifecycle = package.host.lifecycle
        package.restart.pending = True
        # As a change, so that even a runtime that lives for one call gets to its rollback.
        self._lifecycle.changes.start(self._run, not self._lifecycle.closing)

    def _is_overtaken(self) -> bool:
        return self._package.revision != self._revision

    async def _run(self, may_roll_back: bool) -> None:
        package = self._package
        # Shutdown lets a rollback go ahead, unless that has had to wait behind another change.
        had_to_wait = package.change_lock.locked()
        try:
            if (verdict := await self._judge()) and may_roll_back:
                had_to_wait |= package.change_lock.locked()
                async with package.changing():
                    if not self._is_overtaken() and not (had_to_wait and self._lifecycle.closing):
                        await self._roll_back(verdict)
        except Exception as error:  # nobody reads this task's result, and calls wait for its end
            self._store.log("recovery_failed", package=package.name, reason=str(error))
        # Not as a change, or shutdown and a leaving client would wait out the back-off.
        trio.lowlevel.spawn_system_task(self._restart_later)

    async def _judge(self) -> str | None:
        """Record the failure. Returns why the version must be replaced, if it must."""
        store, name, digest, cause = (
            self._store,
            self._package.name,
            self._lost.digest,
            self._failure.cause,
        )
        if not await is_own_fault(self._package, digest, self._failure):
            store.log("worker_lost", package=name, digest=digest, reason=cause)
            return None
        await store.record("crashed", name, digest, actor=AUTOMATIC, reason=cause)
        if self._failure.kind != "crash":
            return f"it cannot start: {cause}"
        if self._failure.verdict:
            return f"{self._failure.verdict}: {cause}"
        window = self._timings.crash_window
        crashes = await store.run(store.history.recent_crashes, name, window)
        if crashes < CRASHES_TO_CONDEMN:
            return None
        return f"it crashed {crashes} times in {window:g} s: {cause}"

    async def _roll_back(self, reason: str) -> None:
        package, store = self._package, self._store
        rollback = _AutomaticRollback(
            package, self._gate, ChangeTerms(AUTOMATIC, reason, heeds_holds=False)
        )
        failed_targets: list[tuple[str, Failure]] = []
        targets: list[str] = []
        # An unavailable version has been through its targets, which may be many and slow.
        if not package.state.unavailable:
            targets = await store.run(store.history.rollback_targets, package.name)
        patience_ends = trio.current_time() + self._timings.fall_back
        for target in targets:
            candidate = await rollback.start_candidate(target)
            # Targets are marked only once a later one starts. Until then, the cause of their
            # failures may be one that all versions share, such as a database that is down.
            while failed_targets and candidate.state == "ready":
                await rollback.record_rejection(*failed_targets.pop(0))
            if await rollback.commit(candidate) is not None:
                return
            failure = candidate.failure
            assert failure
            store.log("rollback_failed", package=package.name, digest=target, reason=failure.cause)
            if await is_own_fault(package, target, failure):
                failed_targets.append((target, failure))
            elif await self._is_worth_waiting_out(failure):
                return  # the next rollback tries this target again
            others_wait = self._lifecycle.closing or package.change_lock.statistics().tasks_waiting
            if others_wait and target != targets[-1] and trio.current_time() >= patience_ends:
                return
        event = await store.record(
            "unavailable", package.name, package.state.digest, actor=AUTOMATIC, reason=reason
        )
        package.install(dataclasses.replace(package.state, unavailable=event), None)

    async def _is_worth_waiting_out(self, failure: Failure) -> bool:
        """Whether a target's failure is the machine's, and may yet be a brief one."""
        if failure.kind not in ("host", "crowded") or failure.code != codes.UNAVAILABLE:
            return False
        # Counted from the history, since a runtime may live for only one call.
        store = self._store
        crashes = await store.run(store.history.recent_crashes, self._package.name, None)
        return crashes < _CRASHES_TO_SKIP_TARGET

    async def _restart_later(self) -> None:
        package, lost, failure, timings = self._package, self._lost, self._failure, self._timings
        may_do_better = (
            bool(lost.tools) or failure.kind == "crash" or await lost.wait_for_another_try()
        )
        if self._is_overtaken():
            return
        restart = package.restart
        if failure.kind == "crowded":
            restart.priority = lost.priority.of_next_try()
        if not may_do_better:  # the calls that wait get the error, and only a new one tries again
            message = f"{package.name} cannot start: {failure.cause}"
            restart.error = SupervisorError(failure.code, message)
            package.changed.notify()
        if lost.age > timings.crash_window:
            restart.back_off = 0
        restart.back_off = min(
            2 * restart.back_off or timings.first_back_off, timings.longest_back_off
        )
        with trio.move_on_after(restart.back_off):
            await package.changed.until(lambda: self._is_overtaken() or self._lifecycle.disposing)
        if not self._is_overtaken():
            restart.pending = False
            if may_do_better and not self._lifecycle.closing and package.state.digest:
                package.start_current(package.state.digest)
            package.changed.notify()


class _AutomaticRollback(Promotion):
    """It takes the steps one by one, and needs no gate: every target has served."""

    kind = "rolled_back"
