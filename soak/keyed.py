"""Keyed calls, repeated until each has a value, and held to the effects that files show."""

import itertools
import time
from collections import Counter
from typing import NamedTuple

from soak.verdict import require
from supervisor._api.calls import ResolveRequest

TOOLS = ["plain", "reconciled", "idempotent"]
MISHAPS = ["none", "none", "declines", "fails before", "fails after"]


class Operation(NamedTuple):
    number: int
    tool: str
    mishap: str  # of its first run

    @property
    def key(self):
        return f"{self.tool}-{self.number}:{self.mishap}"


class Keyed:
    def __init__(self, service, troubles):
        self.counts = Counter()
        self.done = {}  # by operation: its value, and the runs that it had taken
        self.effects = service.workspace / "effects"
        self.effects.mkdir()
        self._troubles = troubles
        self._numbers = itertools.count()

    def draw(self, random):
        return Operation(next(self._numbers), random.choice(TOOLS), random.choice(MISHAPS))

    def _read(self, name):
        path = self.effects / name
        return path.read_text() if path.exists() else ""

    def attempt(self, connection, operation):
        """Several threads may try one operation at once. Returns the error's code, if any."""
        key, was_done = operation.key, operation in self.done
        mark = self._troubles.mark()
        answer = connection.call(f"work.{operation.tool}", {"mishap": operation.mishap}, key=key)
        error = answer.get("error")
        self.counts["calls"] += 1
        if error is None:
            self.counts["replayed"] += answer["replayed"]
            require(answer["replayed"] or not was_done, f"{key} ran again after it was done")
            self.done.setdefault(operation, (answer["value"], self._read(f"{key}.runs")))
            require(answer["value"] == self.done[operation][0], f"{key} changed its value")
            self._require_one_effect(operation)
        elif was_done or not self._is_due(operation, error, mark):
            self._troubles.excuse(mark, key, answer)
        return error

    def _is_due(self, operation, error, mark):
        if error == "TOOL_FAILED":
            return operation.mishap != "none"
        if error == "EXEC_FAILED":  # its shell could not fork
            return "processes" in self._troubles.since(mark)
        if error == "OUTCOME_UNKNOWN" and not self._troubles.since(mark):
            has_receipt = operation.tool == "reconciled" and self._read(operation.key)
            return not (has_receipt or operation.tool == "idempotent")
        return error == "OUTCOME_UNKNOWN"

    def settle(self, connection, operation):
        """As a careful operator would. Nobody else may be trying this operation."""
        while error := self.attempt(connection, operation):
            if error == "OUTCOME_UNKNOWN" and operation.tool != "idempotent":
                self._resolve(connection, operation.key)
            time.sleep(0.02)

    def _resolve(self, connection, key):
        self._troubles.wait_out()  # until then a killed runtime's attempt may still act
        mark, effect = self._troubles.mark(), self._read(key)
        answer = connection.ask(ResolveRequest(key, done=bool(effect), value=effect or None))
        if "error" in answer:
            self._troubles.excuse(mark, f"resolving {key}", answer)
        else:
            self.counts["resolved"] += 1

    def _require_one_effect(self, operation):
        key, (value, runs) = operation.key, self.done[operation]
        effect = self._read(key)
        require(effect.count("\n") == 1, f"{key} took effect {len(effect.split())} times")
        require(effect == value, f"{key} gave {value!r}, but did {effect!r}")
        require(self._read(f"{key}.runs") == runs, f"{key} ran again after it was done")

    def audit(self, connection):
        for operation in list(self.done):
            require(self.attempt(connection, operation) is None, f"{operation.key} was forgotten")
