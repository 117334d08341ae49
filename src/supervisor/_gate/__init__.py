"""Runs a contract against a version, as a command, and judges what it reports. Private."""

from supervisor._gate import changes, evidence, runner, scratch
from supervisor._gate.records import MACHINE_FAULT, ContractRun

__all__ = ["MACHINE_FAULT", "ContractRun", "changes", "evidence", "runner", "scratch"]
