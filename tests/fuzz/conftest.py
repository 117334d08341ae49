from starters.conftest import engine, home, shims  # noqa: F401
