from gate.fixtures import scratch, without_hypothesis
from support.cli_fixtures import workspace

__all__ = ["scratch", "without_hypothesis", "workspace"]
