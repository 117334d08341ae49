from support.cli_fixtures import gate, serve, served_from_a_thread, workspace

__all__ = ["gate", "serve", "served_from_a_thread", "workspace"]
