"""Makes versions, contracts and descriptions, with no help from the product."""

import hashlib
import itertools
import json
from pathlib import Path

UNGATED = ("alpha", "beta")
# Last by name, so that `apply` has prepared the others by the time that the gate refuses it.
GATED = "gated"
PACKAGES = (*UNGATED, GATED)

# The flaws that only calls reveal, and the error that each gives them.
CALL_ERRORS = {
    "always fails": "TOOL_FAILED",
    "often fails": "TOOL_FAILED",
    "crashes": "WORKER_LOST",
}

_SOURCE = Path(__file__).with_name("package.py").read_text()
_CONTRACT = """\
async def test_it_adds(package):
    assert await package.call("add", {{"a": 1, "b": {0}}}) == 1 + {0}
"""


class Versions:
    def __init__(self, rig):
        self.sources = {}  # by digest, contracts included
        self.digests = {}  # by serial, which is what an answer gives
        self._errors = {}
        self._flawed = rig.changes.flawed
        self._folder = rig.service.workspace
        self._serials = itertools.count(1)

    def new(self, flaw=None):
        """Returns its digest."""
        serial = next(self._serials)
        digest = self._keep(f"{_SOURCE}\nSERIAL, FLAW = {serial}, {flaw!r}\n")
        self.digests[serial] = digest
        self._errors[digest] = CALL_ERRORS.get(flaw)
        if flaw:
            self._flawed.add(digest)
        return digest

    def error_of(self, digest):
        """The error that this version's own flaw gives to calls, if any."""
        return self._errors.get(digest)

    def new_contract(self):
        return self._keep(_CONTRACT.format(next(self._serials)))

    def _keep(self, text):
        digest = hashlib.sha256(text.encode()).hexdigest()
        self.sources[digest] = text.encode()
        return digest

    def new_folder(self):
        return self._folder / f"description-{next(self._serials)}"

    def describe(self, state):
        """Writes the description of a state, and returns its path."""
        folder = self.new_folder()
        (folder / "hashes").mkdir(parents=True)
        for digest in (state[name] for name in (*PACKAGES, "contract")):
            (folder / "hashes" / f"{digest}.py").write_bytes(self.sources[digest])
        entries = {name: {"digest": state[name], "contract": None} for name in PACKAGES}
        entries[GATED]["contract"] = {
            "digest": state["contract"],
            "controls": [],
            "needs_acceptance": False,
            "timeout": 120.0,
        }
        (folder / "supervisor.lock").write_text(json.dumps({"format": 1, "packages": entries}))
        return str(folder)
