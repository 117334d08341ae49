"""One package's name, and the generation that serves it.

The history is the truth about a package, and `Package.state` is a copy of it. `promotion.py` and
`recovery.py` change the package; this module only holds it and hands out its generation.

Each package has two locks. The change lock covers a promotion, a rollback or a stop. The gate lock
covers contract tests, which can take minutes, so a rollback never waits for tests. Whoever needs
both takes the gate lock first. Calls take neither, so the active version serves through any change.
"""

import contextlib
import dataclasses
from collections.abc import AsyncIterator, Callable

import trio

from supervisor._api import relaying
from supervisor._common import codes
from supervisor._common.tasks import Notifier
from supervisor._service.packages.trial import Trial
from supervisor._service.workers import Generation, GenerationRegistry, RuntimeHost, StartPriority
from supervisor._store import AUTOMATIC, PackageState, Settings, seconds_since
from supervisor.errors import SupervisorError

_REPLACED = {"method": relaying.REPLACED, "params": {}}


@dataclasses.dataclass
class RestartState:
    """How the restarts of the active version stand. Every change begins with a new one."""

    pending: bool = False  # a failure is being dealt with, so calls must not start a worker
    back_off: float = 0
    priority: StartPriority = StartPriority.USE  # of the next start
    error: SupervisorError | None = None  # of the last start, for the calls that waited for it


class Package:
    """`on_failure` is called when the generation that serves it has failed.

    `on_canary_failure` is called when that of its canary has, through a fault of its own.
    """

    def __init__(
        self,
        generations: GenerationRegistry[RuntimeHost],
        name: str,
        state: PackageState,
        on_failure: Callable[["Package", Generation], None],
        on_canary_failure: Callable[["Package"], None],
    ) -> None:
        self.name = name
        self.host = generations.host
        self.state = state
        self.current: Generation | None = None
        self.trial: Trial | None = None
        self.revision = 0  # counts the changes, so that a recovery can tell that it was overtaken
        self.in_doubt_with: list[Package] = []  # all those of a switch whose write has failed
        self.restart = RestartState()
        self.changed = Notifier()
        self.gate_lock = trio.Lock()
        self.change_lock = trio.Lock()
        self.generations = generations
        self._was_wrapped = False
        self._on_failure = on_failure
        self._on_canary_failure = on_canary_failure
        self._retry_at = self._when_to_retry(state)
        self.update_trial()

    async def generation(self) -> Generation:
        """The active generation, started if need be. It is still active when this returns."""
        earlier_error = self.restart.error
        while not (self.current and self.current.state == "active"):
            digest = self._digest_to_serve()
            if (error := self.restart.error) and error is not earlier_error:
                raise SupervisorError(error.code, error.message)
            if self.current is None and not self.restart.pending:
                self.start_current(digest)
            await self.changed.wait()
        return self.current

    def _digest_to_serve(self) -> str:
        if self.state.stopped:
            raise stopped_error(self.name)
        if self.state.digest is None:
            raise SupervisorError(
                codes.NOT_FOUND, f"{self.name} has no active version. Promote one."
            )
        given_up = self.state.unavailable
        if given_up and trio.current_time() < self._retry_at:
            canary = self.state.canary
            mended = f"its canary, {canary.digest[:12]}" if canary else "a mended one"
            raise SupervisorError(
                codes.UNAVAILABLE,
                f"{self.name} has failed and has no version to return to. Promote {mended}, "
                f"or try this one again with `supervisor start {self.name}`: {given_up.reason}",
            )
        return self.state.digest

    def _when_to_retry(self, state: PackageState) -> float:
        """When an unavailable version may be tried again, on trio's clock, which nobody sets."""
        now = trio.current_time()
        if state.unavailable is None:
            return now
        age = seconds_since(state.unavailable.at)
        if age < 0:  # the clock was set back, by an amount that is not known
            return now
        return now + self.host.timings.crash_window - age

    def start_current(self, digest: str) -> None:
        priority, self.restart.priority = self.restart.priority, StartPriority.USE
        self.current = self.generations.start(
            self.name, digest, self.state.settings, priority, self._on_generation_changed
        )

    def start_candidate(
        self, digest: str, settings: Settings, priority: StartPriority
    ) -> Generation:
        """In a fleet, it fails unless it starts on every node that serves the package now."""
        return self.generations.start(
            self.name, digest, settings, priority, self._on_generation_changed, self._is_served_on
        )

    def has_tool(self, name: str) -> bool:
        """As far as its running generations show."""
        running = (self.current, self.trial and self.trial.running)
        return any(name in each.tools for each in running if each)

    def _is_served_on(self, node: str) -> bool:
        if self.current:
            return self.current.runs_on(node)
        # An idle version has not shown where it runs, so every node may depend on it.
        return bool(self.state.digest) and not (self.state.unavailable or self.restart.pending)

    def _on_generation_changed(self, generation: Generation) -> None:
        if self.trial and generation is self.trial.generation:
            self.trial.on_generation_changed(generation)
        if generation is not self.current:
            return
        if generation.state == "ready":
            generation.swap_in()
            if generation.is_wrapped:  # a restart has lost its subscriptions
                self._announce_replacement()
            if self.state.unavailable:
                self.state = dataclasses.replace(self.state, unavailable=None)
                self.host.lifecycle.changes.start(self._record_recovery, self.revision)
                self.host.lifecycle.catalog_changed.notify()
        elif generation.state == "draining" and not generation.failure:
            self.current = None  # it was set aside, with a tool that cannot be stopped
            if not self.host.lifecycle.closing:
                self.start_current(generation.digest)
        else:
            self.current = None
            if generation.failure:
                self._on_failure(self, generation)
        self.changed.notify()

    async def _record_recovery(self, revision: int) -> None:
        if revision == self.revision:
            await self.host.store.record("recovered", self.name, self.state.digest, actor=AUTOMATIC)

    # Changes.

    @contextlib.asynccontextmanager
    async def changing(self) -> AsyncIterator[None]:
        """Hold the change lock, with `state` brought in line with the history."""
        store = self.host.store
        async with self.change_lock:
            recorded = await store.run(store.history.state_of, self.name)
            if self._is_behind(recorded):
                # A write that reported an error, and could not be read back, has landed after all.
                await store.run(store.blocking.sync)
                for other, its_state in await self._others_behind():
                    other.vacate(its_state)
                self.set_canary(dataclasses.replace(self.state, canary=recorded.canary))
                if self._is_behind(recorded):
                    await self.retire_current(recorded)
            self.in_doubt_with = []
            yield

    def _is_behind(self, recorded: PackageState) -> bool:
        return dataclasses.replace(recorded, unavailable=self.state.unavailable) != self.state

    async def _others_behind(self) -> list[tuple["Package", PackageState]]:
        """One whose change lock has been taken since that write catches up by itself."""
        store, others = self.host.store, self.in_doubt_with
        states = await store.run(lambda: [store.history.state_of(each.name) for each in others])
        return [
            (other, recorded)
            for other, recorded in zip(others, states, strict=True)
            if other.in_doubt_with is others
            and not other.change_lock.locked()
            and other._is_behind(recorded)
        ]

    def install(self, state: PackageState, generation: Generation | None) -> None:
        """New calls go to this generation. The caller deals with the one that it replaces."""
        self.state, self.current = state, generation
        self.revision += 1
        self.restart = RestartState()
        self._retry_at = self._when_to_retry(state)
        self.changed.notify()
        self.host.lifecycle.catalog_changed.notify()
        self._announce_replacement()

    def _announce_replacement(self) -> None:
        """Only if a wrapped server comes or goes, since only that has prompts or resources."""
        is_wrapped = bool(self.current and self.current.is_wrapped)
        if is_wrapped or self._was_wrapped:
            self.host.announce(self.name, _REPLACED)
        self._was_wrapped = is_wrapped

    def set_canary(self, state: PackageState) -> list[Generation]:
        """The active version is left alone, and so is its recovery. Returns what was retired."""
        self.state = state
        self.host.lifecycle.catalog_changed.notify()
        return self.update_trial()

    def update_trial(self) -> list[Generation]:
        """Bring `trial` in line with `state`. Returns the generation that this retired, if any."""
        state, trial, retired = self.state, self.trial, []
        if trial and state.canary and state.canary.digest == trial.canary.digest:
            trial.canary, generation = state.canary, trial.generation
            # Its version may declare more of them secret, but must know of those that already are.
            is_outdated = generation and generation.settings != state.settings.with_secret_keys(
                generation.settings.secret_keys
            )
            return trial.release() if state.stopped or is_outdated else []
        if trial:
            self.trial, retired = None, trial.release()
        if canary := state.canary:
            self.trial = Trial(
                self.host,
                self.name,
                canary,
                lambda: self.start_candidate(canary.digest, self.state.settings, StartPriority.USE),
                lambda: self._on_canary_failure(self),
            )
        return retired

    def vacate(self, state: PackageState) -> list[Generation]:
        """Leave the package in this state with no active generation. Returns what was retired."""
        retired = [self.current] if self.current else []
        self.install(state, None)
        for generation in retired:
            generation.retire()
        return retired + self.update_trial()

    async def retire_current(self, state: PackageState) -> list[str]:
        """As `vacate`, but it waits for idle workers to end, and returns the jobs that end."""
        retired = self.vacate(state)
        for generation in retired:
            if generation.state != "draining":
                await generation.wait_disposed()
        return sorted(job for generation in retired for job in generation.job_names())


def stopped_error(name: str) -> SupervisorError:
    message = f"{name} is stopped. Run `supervisor start {name}`."
    return SupervisorError(codes.UNAVAILABLE, message, stopped=True)
