from support.cli_fixtures import workspace

__all__ = ["workspace"]
