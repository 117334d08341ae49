"""Runs one command at a time, and judges its result and what it leaves."""

from soak.processes import Witness
from soak.service import Connection
from soak.verdict import require


class Lane:
    def __init__(self, rig, name):
        self.connection = Connection(rig.service)
        self._rig = rig
        self._name = name
        self._witness = Witness(rig.service.workspace / f"{name}.witness")

    def run(self, kind, number):
        """True if it gave its own result, and False for an excused error."""
        troubles, what = self._rig.troubles, f"command {number} ({kind.name})"
        mark = troubles.mark()
        answer = self._call(kind, number)
        survives = self._witness.is_held()
        if answer.get("error") == "NO_RUNTIME" or (
            answer.get("left") and "runtime" in troubles.since(mark)
        ):
            troubles.wait_out()  # nobody was left to answer, so the keepers get their grace
            survives = self._witness.is_held()
        require(not survives, f"{what} has a survivor, after {answer}")
        is_right = kind.is_answered_by(answer, number)
        if not is_right:
            troubles.excuse(mark, what, answer)
        return is_right

    def _call(self, kind, number):
        package, witness = "work", self._witness
        if kind.outlives:
            package, witness = "keeps", self._rig.kept
        options = {"timeout": 55} | kind.options
        if kind.tool == "start_named":
            options["name"] = self._name
        answer = self.connection.call(
            f"{package}.{kind.tool}",
            {"argv": kind.command(witness, number), "options": options},
            timeout=kind.timeout,
            leaves="left" in kind.expected,
        )
        return answer.get("value") or answer
