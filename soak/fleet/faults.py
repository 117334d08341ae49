"""The faults. Each strikes while commands of every kind are at work on the node that it hits.

Those commands are caught by traps (see `evidence`), and stay until they are let go. Usually that is
well after their callers should have heard, so only the product can have ended them by then. One
time in three it is within the lease, so that they take effect while nobody may be listening.
"""

import contextlib
import signal
import threading
import time

from soak.fleet.evidence import KINDS
from soak.service import Connection
from soak.verdict import Broken, eventually, require
from support import cluster

LEASE = 3
_PAST_THE_LEASE = LEASE + 4.5  # a caller hears within the lease and 3 s
_RECOVERY_SECONDS = 120


def _signal_all(found, number):
    require(found, "the fault found no process to strike")
    cluster.send_signal(found, number)
    return found


def _agents(node):
    return cluster.running(node, "_node")


def _workers(node):
    return cluster.running(node, "_worker.main")


def _drivers(_node):
    return cluster.running(cluster.HEAD, "_fleet.ray_driver")


def _kill(find, seconds=_PAST_THE_LEASE):
    def fault(node, _service):
        _signal_all(find(node), signal.SIGKILL)
        time.sleep(seconds)

    return fault


def _freeze(*finders, seconds=_PAST_THE_LEASE):
    def fault(node, _service):
        frozen = [each for find in finders for each in _signal_all(find(node), signal.SIGSTOP)]
        time.sleep(seconds)
        cluster.send_signal(frozen, signal.SIGCONT)

    return fault


def _partition(seconds):
    def fault(node, _service):
        cluster.cut(node)
        time.sleep(seconds)
        cluster.heal(node)

    return fault


def _freeze_and_cut(node, service):
    cluster.cut(node)
    _freeze(cluster.actors, _agents)(node, service)
    cluster.heal(node)


def _kill_raylet(node, _service):
    cluster.kill_raylet(node)
    time.sleep(_PAST_THE_LEASE)
    cluster.power_off(node)
    cluster.start_node(node)


def _power_off(node, _service):
    cluster.power_off(node)
    time.sleep(_PAST_THE_LEASE)
    cluster.start_node(node)


def _kill_gcs(_node, _service):
    cluster.kill_gcs()
    time.sleep(_PAST_THE_LEASE)
    cluster.restart_ray()


def _kill_head(node, service):
    """The node is cut off too, so that only its lease can tell it that its head has gone."""
    cluster.cut(node)
    service.kill()
    healing = threading.Timer(LEASE, cluster.heal, [node])
    healing.start()
    service.start()
    healing.join()
    time.sleep(_PAST_THE_LEASE)


FAULTS = {
    "actor killed": _kill(cluster.actors),
    "agent killed": _kill(_agents),
    "worker killed": _kill(_workers, seconds=LEASE),
    "driver killed": _kill(_drivers),
    "raylet killed": _kill_raylet,
    "GCS killed": _kill_gcs,
    "head killed": _kill_head,
    "power-off": _power_off,
    "short partition": _partition(LEASE / 2),
    "long partition": _partition(_PAST_THE_LEASE),
    "short freeze": _freeze(cluster.actors, _agents, seconds=LEASE / 2),
    "actor frozen": _freeze(cluster.actors),
    "agent frozen": _freeze(_agents),
    # Ray kills a frozen agent along with its actor, unless it cannot reach them. This leaves the
    # lease to the keepers alone.
    "frozen and cut off": _freeze_and_cut,
}


class Injector:
    """For the main thread, since the head ends with the thread that started it."""

    def __init__(self, random, evidence, service, commands, promoter):
        self.recoveries = []  # how long each took, and after which fault
        self._random, self._evidence, self._service = random, evidence, service
        self._commands, self._promoter = commands, promoter

    def inject(self, name):
        """Returns a line for the report, once every node is at work again."""
        node = self._random.choice(cluster.nodes())
        lets_go_early, awaits_promotion = self._random.random() < 1 / 3, self._random.random() < 0.5
        early = threading.Timer(self._random.uniform(0, LEASE), self._let_go)
        is_during_work = self._catch_work_on(node)
        is_during_promotion = self._promoter.is_promoting.wait(4 if awaits_promotion else 0)
        if lets_go_early:
            early.start()
        FAULTS[name](node, self._service)
        early.cancel()
        self._let_go()
        if is_during_work:
            self._evidence.count("faults during work", name)
        self._evidence.count("faults", "during a promotion" if is_during_promotion else "between")
        seconds = self.wait_for_recovery(name)
        self.recoveries.append((seconds, name))
        return f"{name} ({node}): recovered {seconds:.1f} s after its end"

    def _catch_work_on(self, node):
        for kind in KINDS:
            (self._evidence.traps / f"{node}.{kind}").touch()
        with contextlib.suppress(Broken):
            eventually(lambda: require(not any(self._evidence.traps.iterdir()), "not all caught"))
        for trap in list(self._evidence.traps.iterdir()):
            trap.unlink(missing_ok=True)
        return len(list(self._evidence.caught.iterdir())) == len(KINDS)

    def _let_go(self):
        for caught in list(self._evidence.caught.iterdir()):
            caught.unlink(missing_ok=True)

    def wait_for_recovery(self, name):
        """Until each node takes both a call and a command."""

        def try_every_node():
            for node in cluster.nodes():
                called = connection.call("work.ping", node=node, timeout=_RECOVERY_SECONDS)
                for answer in (called, self._commands.run(["true"], node)):
                    if "error" in answer:
                        time.sleep(0.2)
                        raise Broken(f"after {name}, {node} gives {answer}")

        began = time.monotonic()
        with contextlib.closing(Connection(self._service)) as connection:
            try:
                eventually(try_every_node, _RECOVERY_SECONDS)
            except Broken as error:
                self._evidence.check(False, "faults with no recovery", error)
                raise
        return time.monotonic() - began
