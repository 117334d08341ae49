from support.cli_fixtures import served_from_a_thread, workspace

__all__ = ["served_from_a_thread", "workspace"]
