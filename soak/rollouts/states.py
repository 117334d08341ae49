"""The state that the packages are in, and the states that they may be in.

A state is a dict of digests: one for each package, one for the "contract" of the gated package, and
one for the "canary". There is at most one canary at a time, and with none that member is `None`.
"""

import json

from soak.rollouts.versions import GATED, PACKAGES

NOTHING = dict.fromkeys((*PACKAGES, "contract", "canary"))


class AllowedStates:
    """Only the operator declares them. A call is judged by all that were allowed while it ran."""

    def __init__(self):
        self._periods = [(NOTHING,)]

    def declare(self, *states):
        self._periods.append(states)

    def mark(self):
        return len(self._periods) - 1

    def since(self, mark):
        return [state for period in self._periods[mark:] for state in period]


def events(service, *kinds):
    """Straight from the database. Each is its kind, package, digest, reason and details."""
    listed = ", ".join(map(repr, kinds))
    return service.query(
        "SELECT kind, package, digest, reason, details FROM events "
        f"WHERE package IN {PACKAGES} AND kind IN ({listed}) ORDER BY id"
    )


def recorded_state(service):
    state = dict(NOTHING)
    kinds = ("promoted", "rolled_back", "canary_started", "canary_withdrawn", "contract_set")
    for kind, package, digest, _, details in events(service, *kinds):
        if kind == "contract_set":
            state["contract"] = json.loads(details)["contract"]
        elif kind == "canary_started":
            state["canary"] = digest
        elif state["canary"] == digest:
            state["canary"] = None
        if kind in ("promoted", "rolled_back"):
            state[package] = digest
    return state


def shown_state(status):
    packages = status["packages"]
    canaries = [each["canary"]["digest"] for each in packages.values() if each["canary"]]
    state = {name: packages[name]["digest"] for name in PACKAGES}
    return state | {"contract": packages[GATED]["contract"], "canary": "+".join(canaries) or None}
