"""Which of the optional dependencies are installed."""

import importlib.util

# Each extra's modules, and what needs them.
EXTRAS = {
    "mcp": (("mcp",), "`supervisor mcp` or `serve --http`"),
    "gate": (("pytest", "pytest_trio"), "a promotion under a contract"),
    "otel": (("opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http"), "sending traces"),
    "ray": (("ray",), "a fleet"),
}


def is_installed(extra: str) -> bool:
    try:
        return all(map(importlib.util.find_spec, EXTRAS[extra][0]))
    except ModuleNotFoundError:  # a module's parent package is missing
        return False


def missing(extra: str) -> str | None:
    """A message that says how to install the extra, or `None` if it is installed."""
    if is_installed(extra):
        return None
    _, user = EXTRAS[extra]
    return (
        f"The `{extra}` extra is not installed, and {user} needs it. "
        f"In the project's checkout, run `pip install '.[{extra}]'`."
    )
