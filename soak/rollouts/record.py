"""Reads the record of calls from its files, and compares it with what the clients got."""

import contextlib
import json
from collections import Counter

from soak.verdict import require
from supervisor._api.monitoring import CallsRequest


class Record:
    def __init__(self, rig, versions):
        self.counts = Counter()
        self.entries = []  # since the last audit
        self.folder = rig.service.state / "calls"
        self._ledger = rig.service.workspace / "finished.ledger"
        self._connection = rig.lane.connection
        self._versions = versions
        self._offsets = Counter()
        self._dropped = 0

    def read_on(self):
        """The record is bounded, so call this often enough to see each line before it goes."""
        for path in sorted(self.folder.glob("*.jsonl")):
            with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                file.seek(self._offsets[path])
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    self._offsets[path] += len(line)
                    self._add(line)

    def _add(self, line):
        with contextlib.suppress(ValueError):  # a kill may cut a line short
            if (entry := json.loads(line))["tool"].endswith(".answer"):
                self.entries.append(entry)

    def audit(self, calls, *, had_kills):
        """Raises unless the record fits `calls`, which have all ended. Then it forgets both."""
        shown = self._connection.ask(CallsRequest(limit=1))
        require("error" not in shown, f"calls gave {shown}")
        self.read_on()
        repeated = [id for id, n in Counter(each["id"] for each in self.entries).items() if n > 1]
        require(not repeated, f"these calls are in the record twice: {repeated}")
        self._audit_successes(calls)
        self._audit_failures(calls)
        dropped = shown["dropped"] - self._dropped
        missing = len(calls) - len(self.entries) - dropped
        require(had_kills or not missing, f"the record lacks {missing} of {len(calls)} calls")
        recorded = {entry["id"] for entry in self.entries}
        self.counts["recorded"] += len(recorded)
        self.counts["dropped"] += dropped
        self.counts["answered but not recorded"] += len({c.id for c in calls if c.id} - recorded)
        self._dropped += dropped
        self._ledger.write_text("")
        self.entries.clear()
        calls.clear()

    def _audit_successes(self, calls):
        answered = {call.id: call for call in calls if call.error is None}
        lost = {str(call.number) for call in calls if call.error == "NO_RUNTIME"}
        finished = dict(line.split() for line in self._ledger.read_text().splitlines())
        for entry in self.entries:
            if call := answered.get(entry["id"]):
                programs = [(each["program"], each["code"]) for each in entry["commands"]]
                found = (entry["tool"], entry["digest"], entry["error"], programs)
                ran = [(call.program, 0)] if call.program else []
                is_true = found == (f"{call.package}.answer", call.digest, None, ran)
                is_true &= f"via {call.via}" in entry["caller"]
                require(is_true, f"the record misreports {call} as {entry}")
            elif entry["error"] is None:
                # Its tool must have run to the end, for a client whom a kill then cut off.
                could_have_got = finished.get(entry["id"]) in lost
                require(could_have_got, f"the record has a success that nobody got: {entry}")

    def _audit_failures(self, calls):
        failures = [entry for entry in self.entries if entry["error"]]
        for entry in failures:
            is_own_fault = entry["error"] == self._versions.error_of(entry["digest"])
            require(is_own_fault, f"the record has a failure of a sound version: {entry}")
        got = Counter((f"{call.package}.answer", call.error) for call in calls)
        unseen = Counter((entry["tool"], entry["error"]) for entry in failures) - got
        lost = sum(call.error == "NO_RUNTIME" for call in calls)
        require(unseen.total() <= lost, f"the record has failures that nobody got: {unseen}")
