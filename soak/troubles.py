"""What the soak is doing to the runtime, and so which errors are excused just now."""

import contextlib
import threading
from collections import Counter

from soak.verdict import require

_WORKER = {"WORKER_LOST", "UNAVAILABLE"}
_GUARD = {"EXEC_KEEPER_LOST", "EXEC_DISPOSED", *_WORKER}
_SHORT = {"EXEC_SPAWN", "UNAVAILABLE"}

EXCUSES = {
    "worker": {"CANDIDATE_REJECTED", *_WORKER},
    "keeper": _GUARD,
    "warden": _GUARD,
    "runtime": {"NO_RUNTIME"},
    "descriptors": {"STATE_WRITE_FAILED", *_SHORT},
    "processes": _SHORT,
    "disk": {"STATE_WRITE_FAILED"},
}


class Troubles:
    """One at a time. Each lasts until its effects are seen to be over, not for some time."""

    def __init__(self):
        self.excused = Counter()
        self.messages = set()
        self._begun = []
        self._ended = 0
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def during(self, name):
        self._begun.append(name)
        yield
        with self._changed:
            self._ended += 1
            self._changed.notify_all()

    def mark(self):
        """Taken before a request, to ask afterwards what overlapped it."""
        return self._ended

    def since(self, mark):
        return self._begun[mark:]

    def wait_out(self):
        begun = len(self._begun)
        with self._changed:
            self._changed.wait_for(lambda: self._ended >= begun)

    def excuse(self, mark, what, answer):
        """`answer` is not what was due, so it must be an error that a trouble explains."""
        troubles, code = self.since(mark), answer.get("error")
        if answer.get("keeper_lost"):  # how a job's waiter hears of it
            code = "EXEC_KEEPER_LOST"
        is_explained = any(code in EXCUSES[name] for name in troubles)
        is_bug = "unexpectedly" in answer.get("message", "")
        require(is_explained and not is_bug, f"{what} gave {answer}; troubles: {troubles}")
        with self._changed:
            self.excused[code] += 1
            self.messages.add(answer["message"])
