"""Runs a package's contract against a version, and judges the result.

`runner` runs pytest in a `scratch` folder, `records` turns its report into a verdict, and
`evidence` makes the document that the history keeps. `changes` compares two contracts. When the
gate applies is decided by the service.
"""

from supervisor._gate import changes, evidence, runner, scratch
from supervisor._gate.records import MACHINE_FAULT, ContractRun

__all__ = ["MACHINE_FAULT", "ContractRun", "changes", "evidence", "runner", "scratch"]
