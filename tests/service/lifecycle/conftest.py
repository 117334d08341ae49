from support.runtime_fixtures import begin, disk, gate, in_a_workspace_of_its_own, new_gate

__all__ = ["begin", "disk", "gate", "in_a_workspace_of_its_own", "new_gate"]
