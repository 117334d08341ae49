"""What an operator does, and how each thing must end.

No step can fail by luck. A good version never fails a call, so no test of significance can blame
it, and a bad one fails at least every other call, which is certain to show before 100 good ones.
"""

import contextlib
from concurrent.futures import ThreadPoolExecutor, wait

from soak.rollouts import states
from soak.rollouts.versions import GATED, PACKAGES, UNGATED
from soak.service import Connection
from soak.verdict import eventually, require
from supervisor._api.descriptions import ApplyRequest, ExportRequest
from supervisor._api.holds import ConfirmHoldRequest, HoldRequest, ReleaseRequest
from supervisor._api.packages import PromoteRequest, RollbackRequest

_FEW_CALLS = 20
_TOO_MANY_CALLS = 10**9  # for a canary that only the operator ends


class Steps:
    def __init__(self, operator, versions, traffic, random):
        self._operator = operator
        self._versions = versions
        self._traffic = traffic
        self._random = random

    def all(self):
        return [
            self.good_canary,
            self.failing_canary,
            self.crashing_canary,
            self.canary_that_fails_its_contract,
            self.finish_a_canary,
            self.withdraw_a_canary,
            self.apply_over_a_canary,
            self.apply_and_undo,
            self.apply_what_cannot_start,
            self.apply_what_fails_its_contract,
            self.hold_back_a_canary,
            self.apply_against_a_hold,
            self.hold_during_an_apply,
        ]

    def take(self, step):
        """Now and then under a hold of ours, unless it takes one itself."""
        holders = (self.hold_back_a_canary, self.apply_against_a_hold, self.hold_during_an_apply)
        if step in holders or self._random.random() < 0.7:
            step()
            return
        with self._holding(PACKAGES) as token:
            self._operator.token = token
            step()
            self._operator.token = None

    def set_up(self):
        """The contract comes after the versions, which spares us a run of the gate."""
        operator = self._operator
        first = {name: self._versions.new() for name in PACKAGES}
        for name, digest in first.items():
            operator.ask(PromoteRequest(name, source=self._versions.sources[digest]))
        after = first | {"contract": self._versions.new_contract(), "canary": None}
        operator.change(self._application(after), after)

    def _draw_package(self):
        """Seldom the gated one, since the gate takes longer than all the rest of a step."""
        return GATED if self._random.random() < 0.2 else self._random.choice(UNGATED)

    # Canaries that the runtime ends.

    def good_canary(self):
        package, digest = self._draw_package(), self._versions.new()
        self._start_trial(package, digest, _FEW_CALLS, may_pass=True)
        self._operator.maybe_kill()
        self.require_verdict(digest, "promoted", self._operator.state | {package: digest})

    def failing_canary(self):
        self._bad_canary(self._random.choice(["always fails", "often fails"]))

    def crashing_canary(self):
        self._bad_canary("crashes")

    def _bad_canary(self, flaw):
        digest = self._versions.new(flaw)
        self._start_trial(self._draw_package(), digest, 100, may_pass=False)
        self._operator.maybe_kill()
        self.require_verdict(digest, "canary_withdrawn", self._operator.state)

    def _start_trial(self, package, digest, good_calls, may_pass):
        before = self._operator.state
        outcomes = [before | {"canary": digest}] + [before | {package: digest}] * may_pass
        self._operator.start_trial(self._canary(package, digest, good_calls), *outcomes)

    def require_verdict(self, digest, due, after):
        def verdicts():
            found = states.events(self._operator.service, "promoted", "canary_withdrawn")
            found = [(kind, reason) for kind, _, each, reason, _ in found if each == digest]
            require(found, f"the canary {digest} was neither promoted nor withdrawn")
            return found

        found = eventually(verdicts)
        require([kind for kind, _ in found] == [due], f"a canary ended {found}, and not {due}")
        self._operator.require_state(after)

    def canary_that_fails_its_contract(self):
        request = self._canary(GATED, self._versions.new("fails its contract"), _FEW_CALLS)
        self._operator.be_refused(request, "GATE_FAILED", self._operator.token)

    # Canaries that the operator ends.

    def finish_a_canary(self):
        package, digest = self._lasting_canary()
        after = self._operator.state | {package: digest, "canary": None}
        self._operator.change(PromoteRequest(package, digest), after)

    def withdraw_a_canary(self):
        package, _ = self._lasting_canary()
        self._operator.change(RollbackRequest(package), self._operator.state | {"canary": None})

    def apply_over_a_canary(self):
        """The description has either the canary's own version, or another."""
        package, digest = self._lasting_canary()
        after = self._new_state()
        after[package] = self._random.choice([digest, self._versions.new()])
        self._operator.change(self._application(after), after)

    def _lasting_canary(self):
        operator = self._operator
        package, digest = self._draw_package(), self._versions.new()
        request = self._canary(package, digest, _TOO_MANY_CALLS)
        operator.change(request, operator.state | {"canary": digest})
        self._traffic.wait_for_answers(digest, _FEW_CALLS)
        if operator.token:
            self._try_changes(package, "HELD", None)
        return package, digest

    def _canary(self, package, digest, good_calls):
        source, percent = self._versions.sources[digest], self._random.choice([30, 60, 100])
        return PromoteRequest(package, source=source, canary=percent, canary_calls=good_calls)

    # Descriptions.

    def apply(self):
        after = self._new_state()
        request = self._application(after)
        self._operator.change(request, after)
        again = self._operator.ask(ApplyRequest(request.path, token=self._operator.token))
        require(again["changes"] == [], f"applying twice gave {again}")

    def apply_and_undo(self):
        before, folder = self._operator.state, str(self._versions.new_folder())
        self._operator.ask(ExportRequest(folder))
        self.apply()
        self._operator.change(ApplyRequest(folder, approve=True), before)

    def apply_what_cannot_start(self):
        flawed = {self._random.choice(UNGATED): self._versions.new("cannot start")}
        request = self._application(self._new_state() | flawed)
        self._operator.be_refused(request, "CANDIDATE_REJECTED", self._operator.token)

    def apply_what_fails_its_contract(self):
        flawed = {GATED: self._versions.new("fails its contract")}
        request = self._application(self._new_state() | flawed)
        self._operator.be_refused(request, "GATE_FAILED", self._operator.token)

    def _new_state(self):
        """It has good new versions of two packages or of all three, and a new contract."""
        changed = dict.fromkeys([*UNGATED, self._draw_package()])
        state = self._operator.state | {name: self._versions.new() for name in changed}
        return state | {"contract": self._versions.new_contract(), "canary": None}

    def _application(self, state):
        return ApplyRequest(self._versions.describe(state), approve=True)

    # Holds.

    def apply_against_a_hold(self):
        """One package that is held stops the change to all. So does a token for only that one."""
        request = self._application(self._new_state())
        with self._holding([self._random.choice(PACKAGES)]) as token:
            self._operator.be_refused(request, "HELD", None)
            self._operator.be_refused(request, "FENCED", token)

    def hold_during_an_apply(self):
        """Either may win. If the hold does, none of the new versions has answered a call."""
        operator, before, after = self._operator, self._operator.state, self._new_state()
        operator.allow(before, after)
        with (
            ThreadPoolExecutor(1) as pool,
            contextlib.closing(Connection(operator.service)) as ours,
        ):
            applying = pool.submit(ours.ask, self._application(after))
            wait([applying], self._random.uniform(0, 0.6))
            token = self._hold([self._random.choice(UNGATED)])
            when_held, answer = states.recorded_state(operator.service), applying.result()
        due = None if when_held == after else "HELD"
        require(answer.get("error") == due, f"an apply that raced with a hold gave {answer}")
        operator.require_state(before if due else after)
        answers = sum(self._traffic.answers[after[name]] for name in UNGATED)
        require(not (due and answers), f"versions that a hold refused gave {answers} answers")
        operator.ask(ReleaseRequest(token))

    def hold_back_a_canary(self):
        """A hold that is taken during a trial puts off the promotion until it is released."""
        operator = self._operator
        package, digest = self._draw_package(), self._versions.new()
        trial, after = operator.state | {"canary": digest}, operator.state | {package: digest}
        self._start_trial(package, digest, _FEW_CALLS, may_pass=True)
        token = self._hold([package])
        operator.require_state(trial, after)  # it may have been promoted before the hold
        operator.maybe_kill()
        self._traffic.wait_for_answers(digest, 2 * _FEW_CALLS)
        operator.require_state(operator.state)
        operator.allow(trial, after)
        operator.ask(ReleaseRequest(token))
        self.require_verdict(digest, "promoted", after)

    @contextlib.contextmanager
    def _holding(self, packages):
        token = self._hold(packages)
        self._operator.maybe_kill()
        self._try_changes(self._random.choice(packages), "HELD", None)
        yield token
        self._operator.ask(ReleaseRequest(token))
        self._try_changes(self._random.choice(packages), "FENCED", token)

    def _hold(self, packages):
        token = self._operator.ask(HoldRequest(list(packages), "soak", 600))["token"]
        self._operator.ask(ConfirmHoldRequest(token))
        return token

    def _try_changes(self, package, code, token):
        digest = self._versions.new()
        for request in (
            PromoteRequest(package, source=self._versions.sources[digest]),
            self._canary(package, digest, _FEW_CALLS),
            RollbackRequest(package),
            self._application(self._new_state()),
        ):
            self._operator.be_refused(request, code, token)
