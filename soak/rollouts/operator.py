"""Sends changes, kills the runtime in the middle of them, and checks the state that they leave."""

import dataclasses
import itertools
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait

from soak.rollouts import states
from soak.rollouts.versions import PACKAGES
from soak.service import Connection
from soak.verdict import eventually, require
from supervisor._api.state import StatusRequest

_INTENT = ("promoting",)
_COMMIT = ("promoted", "contract_set", "canary_started", "canary_withdrawn")
# The runtime writes `promoting`, swaps, and commits, all within about this long.
_SWITCH_SECONDS = 0.003
# A change with the gate takes about this long. Most are far quicker, so most kills come early.
_LONGEST_SECONDS = 1.5


class Operator:
    """For the main thread only, since it starts runtimes."""

    def __init__(self, rig, allowed, traffic, random):
        self.state = states.NOTHING  # as last checked
        self.token = None  # of the hold that we have
        self.is_killing = False  # if set, every change and every trial gets a kill
        self.kills = Counter()
        self.service = rig.service
        self.allow = allowed.declare
        self._rig = rig
        self._traffic = traffic
        self._random = random
        self._connection = Connection(rig.service)
        self._numbers = itertools.count()

    def ask(self, request):
        """For a request that must succeed, and is never cut short."""
        return self._ask_for(None, request)

    def change(self, request, after):
        """Whenever it is killed, it must leave the state as it was or as `after`, never a mix."""
        request, before = self._signed(request, self.token), self.state
        self.allow(before, after)
        if self._send(request) is None:
            self.require_state(before, after)
            self._count_kill(request, is_made=self.state == after)
            if self.state == before:
                self.allow(before, after)
                self.ask(request)
        self.require_state(after)

    def start_trial(self, request, *outcomes):
        """For a canary that the runtime may end at any moment. `outcomes` are allowed meanwhile."""
        request = self._signed(request, self.token)
        self.allow(self.state, *outcomes)
        if self._send(request) is None:
            is_made = self._has_recorded(request, _COMMIT)
            self._count_kill(request, is_made)
            if not is_made:
                self.ask(request)

    def be_refused(self, request, code, token):
        """No other state is allowed meanwhile, so no version that it names may answer a call."""
        request = self._signed(request, token)
        self._rig.changes.refused.add(request.reason)
        if code in ("HELD", "FENCED"):  # these come too quickly to be worth a kill
            self._ask_for(code, request)
        elif self._send(request, code) is None:
            self._count_kill(request, is_made=False)
            self._ask_for(code, request)
        self.require_state(self.state)

    def require_state(self, *due):
        """The history, `status` and the workers must agree on one of these states."""
        found = states.recorded_state(self.service)
        require(found in due, f"the packages are as {found}, and not as one of {due}")
        shown = states.shown_state(self.ask(StatusRequest()))
        require(shown == found, f"status shows {shown}, but the history has {found}")
        self.state = found
        self.allow(found)
        for package in PACKAGES:  # with a key, so that the active version answers
            self._traffic.call(self._traffic.clients[0], package, is_keyed=True)

    def _ask_for(self, error, request):
        answer = self._connection.ask(request)
        _require_outcome(request, answer, error)
        return answer

    def _signed(self, request, token):
        return dataclasses.replace(request, reason=f"rollout {next(self._numbers)}", token=token)

    # Kills.

    def maybe_kill(self):
        if self.is_killing:
            time.sleep(self._random.uniform(0, 0.1))
            self._kill()
            self.kills["between requests"] += 1

    def _send(self, request, error=None):
        """Returns the answer, or `None` if a kill took it."""
        if not self.is_killing:
            return self._ask_for(error, request)
        # Most kills wait for an event, since a random moment would seldom hit the switch.
        aim = None if error else self._random.choice([None, _INTENT, _COMMIT])
        answer = self._ask_and_kill(request, aim)
        if answer.get("error") == "NO_RUNTIME":
            return None
        self.kills["just after an answer"] += 1
        _require_outcome(request, answer, error)
        return answer

    def _ask_and_kill(self, request, aim):
        fraction = self._random.random()
        with ThreadPoolExecutor(1) as pool:
            asking = pool.submit(self._connection.ask, request)
            if aim:
                while not (asking.done() or self._has_recorded(request, aim)):
                    time.sleep(0.0005)
                time.sleep(fraction**3 * _SWITCH_SECONDS)
            else:
                wait([asking], fraction**3 * _LONGEST_SECONDS)
            self._kill()
        return asking.result()

    def _has_recorded(self, request, kinds):
        return request.reason in (reason for *_, reason, _ in states.events(self.service, *kinds))

    def _count_kill(self, request, is_made):
        if is_made:
            self.kills["between a commit and its answer"] += 1
        elif self._has_recorded(request, _INTENT):
            self.kills[f"within the switch of {request.op}"] += 1
        else:
            self.kills[f"early in {request.op}"] += 1

    def _kill(self):
        with self._rig.troubles.during("runtime"):
            self._rig.killer.kill("runtime", self._random)
            for client in self._traffic.clients:
                eventually(lambda client=client: self._require_reconnected(client))

    def _require_reconnected(self, client):
        error = self._traffic.call(client, PACKAGES[0], is_keyed=True)
        require(error is None, f"the client via {client.via} did not recover: {error}")


def _require_outcome(request, answer, error):
    due = error or "success"
    require(answer.get("error") == error, f"{request.op} gave {answer}, where {due} was due")
