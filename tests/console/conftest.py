"""The console's files and data, with no browser. The page itself is tested in `tests/browser`."""

from support.runtime_fixtures import begin, gate, in_a_workspace_of_its_own, new_gate

__all__ = ["begin", "gate", "in_a_workspace_of_its_own", "new_gate"]
