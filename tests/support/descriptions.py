"""Descriptions of the packages `a`, `b` and `c`, written by code that the product does not share.

The versions are those of `support.versions`. A label begins with its package's name, as "a1" does.
"""

import hashlib
import json
import re
from pathlib import Path

import trio

from supervisor._common.location import Location
from supervisor._gate import records
from supervisor._store import contracts
from supervisor._store.history import History
from supervisor._store.store import reading
from support import versions
from support.packages import events

_LABELS = {versions.digest(name + number): name + number for name in "abc" for number in "123"}


def contract(*refused, controls=(), needs_acceptance=False):
    """A contract for `simulated_gate`, which the versions with these labels fail."""
    source = f"def test_label():\n    assert LABEL not in {list(refused)}\n".encode()
    return source, controls, needs_acceptance


async def simulated_gate(_driver, _location, trial):
    """Stands in for `runner.run`, and starts no pytest. `LABEL.gate` is shell code to run first."""
    label = re.search("LABEL = '(.*)'", trial.version.decode())[1]
    if Path(f"{label}.gate").exists():
        await trio.run_process(["sh", f"{label}.gate"])
    outcome = "failed" if repr(label) in trial.contract.decode() else "passed"
    tests = [records.TestResult("test_label", outcome)]
    return records.ContractRun(tests, started=True, finished=True)


def hold_in_gate(label, gate):
    """The version's next run in the gate writes `testing`, and waits."""
    Path(f"{label}.gate").write_text(f"rm {label}.gate; touch testing; {gate.wait}")


def add_file(folder, data, kind="py"):
    digest = hashlib.sha256(data).hexdigest()
    Path(folder, "hashes", f"{digest}.{kind}").write_bytes(data)
    return digest


def describe(*labels, folder="deploy", **contract_of):
    """Writes a description of these versions, and returns its folder."""
    Path(folder, "hashes").mkdir(parents=True, exist_ok=True)
    packages = {
        label[0]: {"digest": add_file(folder, versions.source(label)), "contract": None}
        for label in labels
    }
    for name, (source, controls, needs_acceptance) in contract_of.items():
        packages[name]["contract"] = {
            "digest": add_file(folder, source),
            "controls": [
                {"test": "test_label", "digest": add_file(folder, versions.source(label))}
                for label in controls
            ],
            "needs_acceptance": needs_acceptance,
            "timeout": 50,
        }
    lock = json.dumps({"format": 1, "packages": packages}, indent=2)
    Path(folder, "supervisor.lock").write_text(lock + "\n")
    return folder


def given(*labels):
    for label in labels:
        versions.given(label, package=label[0])


def recorded():
    """The active versions that a restart would find. A `+` marks a package with a contract."""
    with reading(Location(".")) as database:
        history = History(database)
        return [
            _LABELS[digest] + ("+" if contracts.current(history, name) else "")
            for name in history.packages()
            if (digest := history.state_of(name).digest)
        ]


async def serving(runtime, names="ab"):
    return [await runtime.call(f"{name}.which") for name in names]


def changes(applied):
    """Each as its previous version, its new one, and what becomes of its contract."""
    return [
        (_LABELS.get(each.previous), _LABELS.get(each.digest), each.contract)
        for each in applied.changes
    ]


def last_events(count):
    return [f"{event.kind} {event.package}" for event in events(".")[-count:]]
