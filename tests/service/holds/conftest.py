from support.runtime_fixtures import begin, gate, in_a_workspace_of_its_own, new_gate

__all__ = ["begin", "gate", "in_a_workspace_of_its_own", "new_gate"]
