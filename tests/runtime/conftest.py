from support.runtime_fixtures import in_a_workspace_of_its_own

__all__ = ["in_a_workspace_of_its_own"]
