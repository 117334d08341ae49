"""Promotes one candidate after another: good ones, bad ones, and ones that are bad on one node."""

import contextlib
import itertools
import threading
from pathlib import Path

from soak.service import Connection
from supervisor._api.packages import PromoteRequest
from support import cluster

_SOURCE = Path(__file__).with_name("package.py").read_text()


class Promoter:
    """Versions are numbered in the order in which they are offered."""

    def __init__(self, random, evidence, service):
        self.last_promoted = 0
        self.refused = set()
        self.is_promoting = threading.Event()
        self._random, self._evidence, self._service = random, evidence, service
        self._connection = Connection(service)
        self._numbers = itertools.count(1)

    def run(self, stopping):
        with contextlib.closing(self._connection):
            while not stopping.wait(self._random.uniform(0.5, 3)):
                kind = self._random.choice(["good", "good", "bad", "bad on one node"])
                self.offer(kind, self._random.choice(cluster.nodes()))

    def offer(self, kind, node=None):
        """Returns the error's code, if any."""
        number = next(self._numbers)
        fails_on = {"good": [], "bad": cluster.nodes(), "bad on one node": [node]}[kind]
        source = f"{_SOURCE}\nVERSION, FAILS_ON = {number}, {fails_on}\n".encode()
        troubles = self._troubles_of(node)
        was_serving = kind == "bad on one node" and self._serves(node)
        self.is_promoting.set()
        error = self._connection.ask(PromoteRequest("work", source=source)).get("error")
        self.is_promoting.clear()
        self._evidence.count(f"{kind} candidates", error or "promoted")
        if error is None:
            self.last_promoted = number
            # A node that is out of reach, or that was not serving, holds nothing up.
            is_wrong = kind == "bad" or (was_serving and troubles == self._troubles_of(node))
            detail = f"{number}, which is {kind}, was promoted"
            self._evidence.check(not is_wrong, "bad candidates that served", detail)
        elif error != "NO_RUNTIME":  # if the head died, it may have committed first
            self.refused.add(number)
        return error

    def _serves(self, node):
        return "error" not in self._connection.call("work.ping", node=node)

    def _troubles_of(self, node):
        """How often the head has logged that this node went or came."""
        lines = self._service.log.read_text().splitlines()
        changes = [line for line in lines if '"event": "node_' in line]
        return sum(f'"node": "{node}"' in line for line in changes)
