from support.cli_fixtures import gate, serve, workspace

__all__ = ["gate", "serve", "workspace"]
