"""These tests have a fleet of real agents but no Ray. Those with Ray are in `tests/fleet`."""

from support.runtime_fixtures import begin, gate, in_a_workspace_of_its_own, new_gate

__all__ = ["begin", "gate", "in_a_workspace_of_its_own", "new_gate"]
