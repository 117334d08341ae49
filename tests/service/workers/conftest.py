from support.runtime_fixtures import begin, gate, new_gate
from worker.fixtures import clock, patient, runtime, serve, start, workspace

__all__ = [
    "begin",
    "clock",
    "gate",
    "new_gate",
    "patient",
    "runtime",
    "serve",
    "start",
    "workspace",
]
