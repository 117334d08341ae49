"""Calls the packages without pause, and judges each answer by the states that were allowed."""

import contextlib
import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random
from typing import NamedTuple

from soak.rollouts.versions import PACKAGES
from soak.verdict import PATIENCE_SECONDS, eventually, require

_THREADS_PER_CLIENT = 2
_KEYED_SHARE = _COMMAND_SHARE = 0.15


class Call(NamedTuple):
    """As its client saw it. Only an answer has an `id` and a `digest`."""

    number: int
    package: str
    via: str
    program: str | None
    error: str | None
    id: str | None = None
    digest: str | None = None


class Traffic:
    def __init__(self, troubles, versions, allowed, clients):
        self.clients = clients
        self.counts = Counter()
        self.calls = []  # since the record was last audited
        self.answers = Counter()  # by digest
        self._troubles = troubles
        self._versions = versions
        self._allowed = allowed
        self._numbers = itertools.count()
        self._callers = []
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def running(self, seed):
        over, clients = threading.Event(), self.clients * _THREADS_PER_CLIENT
        pool = ThreadPoolExecutor(len(clients))
        self._callers = [
            pool.submit(self._call_until, over, client, Random(f"{seed} {index}"))
            for index, client in enumerate(clients)
        ]
        try:
            yield
        finally:
            over.set()
            self.require_no_complaint()  # first, since it may be why the operator failed
        for caller in self._callers:
            caller.result(PATIENCE_SECONDS)
        pool.shutdown()

    def require_no_complaint(self):
        for caller in self._callers:
            if caller.done():
                caller.result()

    def wait_for_answers(self, digest, count):
        due = self.answers[digest] + count
        eventually(lambda: require(self.answers[digest] >= due, f"{digest} gets too few calls"))

    def _call_until(self, over, client, random):
        while not over.is_set():
            is_keyed = random.random() < _KEYED_SHARE
            program = "true" if random.random() < _COMMAND_SHARE else None
            if self.call(client, random.choice(PACKAGES), is_keyed, program) == "NO_RUNTIME":
                over.wait(0.05)

    def call(self, client, package, is_keyed=False, program=None):
        """Returns the code of an error that has an explanation, or `None` for a right answer."""
        number, trouble_mark, mark = (
            next(self._numbers),
            self._troubles.mark(),
            self._allowed.mark(),
        )
        key = f"call {number}" if is_keyed else None
        answer = client.call(package, {"number": number, "program": program}, key)
        call = Call(number, package, client.via, program, answer.get("error"))
        what = f"{'keyed ' * is_keyed}call {number} to {package} via {client.via}"
        states = self._allowed.since(mark)
        active, canaries = {each[package] for each in states}, {each["canary"] for each in states}
        if call.error is None:
            value = answer["value"]
            digest = self._versions.digests[value["serial"]]
            require(value["number"] == number, f"{what} got another's answer: {value}")
            require(digest in active | canaries, f"{what} reached {digest}, which must not serve")
            require(digest in active or not is_keyed, f"{what} reached the canary {digest}")
            call = call._replace(id=value["id"], digest=digest)
            outcome = f"{'keyed ' * is_keyed}answered via {client.via}"
        elif not is_keyed and call.error in map(self._versions.error_of, canaries):
            outcome = "failed by a bad canary"  # the audit of the record confirms whose it was
        else:
            self._troubles.excuse(trouble_mark, what, answer)
            outcome = "lost to a kill"
        with self._lock:
            self.calls.append(call)
            self.counts[outcome] += 1
            self.answers[call.digest] += 1
        return call.error
