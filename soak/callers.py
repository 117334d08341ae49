"""Uses `blocking` and `aio` in this very process, whose threads and loops then drive the engines.

The main thread is interrupted at random, as by Ctrl-C. Other threads come and go, and so do event
loops, whose tasks are cancelled at random. All of them compete for a few slots. Many of their
commands are confined, or share a network.
"""

import asyncio
import gc
import os
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

from soak import confinement, kinds
from soak.package import facts
from soak.processes import Snapshot, Witness
from soak.rig import listed
from soak.verdict import Broken, eventually, require
from supervisor.errors import ExecError
from supervisor.exec import aio, blocking

KINDS = [
    kind
    for kind in kinds.ALL + kinds.PRIVATE
    if kind.tool == "run" and not kind.outlives and kind.expected["error"] != "CALL_TIMEOUT"
]
KINDS += [*confinement.ESCAPES, confinement.NAMES_NETWORK]
_CONFINED_SHARE = _SHARING_SHARE = 0.3
_SLOTS, _THREADS, _TASKS, _COMMANDS_EACH = 4, 4, 4, 40
_LONGEST_DELAY_SECONDS = 0.004  # about as long as a command takes


class Caller:
    """Runs one command at a time, and judges its result and what it leaves."""

    def __init__(self, folder, name, seed):
        self.counts = Counter()
        self.confined = 0
        self.random = Random(f"{seed} {name}")
        self._witness = Witness(folder / f"{name}.witness")
        self._site = confinement.Site(folder / name, self._witness)
        self.networks = set()

    def draw(self, choices=KINDS):
        (self._kind,) = self.random.choices(choices, [kind.weight for kind in choices])
        self._number = self.counts.total()
        options = {"timeout": 55, "cwd": self._site.work} | self._kind.options
        if self.random.random() < _SHARING_SHARE:
            options.setdefault("network", "shared")
        if self._kind in confinement.ESCAPES or self.random.random() < _CONFINED_SHARE:
            options["sandbox"] = self._site.sandbox
        self._is_confined = "sandbox" in options
        if "spill" in options:
            options["spill"] = f"{self._witness.path}.spilled"
        return self._kind.command(self._witness, self._number), options

    def judge(self, end):
        """`end` is a result, an `ExecError`, or the exception that interrupted the call."""
        what = f"{self._kind.name}, which gave {end!r},"
        require(not self._witness.is_held(), f"{what} has a survivor")
        self._site.require_untouched(what)
        self.confined += self._is_confined
        if isinstance(end, KeyboardInterrupt | TimeoutError):
            self.counts["interrupted" if isinstance(end, KeyboardInterrupt) else "cancelled"] += 1
            return
        if isinstance(end, ExecError):
            answer = (facts(end.result) if end.result else {}) | end.details | {"error": end.code}
        else:
            answer = facts(end) | {"error": None}
        require(self._kind.is_answered_by(answer, self._number), f"{what} is wrong")
        if self._kind is confinement.NAMES_NETWORK:
            self.networks.add(end.stdout.strip())
        self.counts["undisturbed"] += 1


def _attempt(runner, argv, options):
    try:
        return runner.exec(argv, **options)
    except ExecError as error:
        return error


def _on_a_thread(runner, caller):
    for _ in range(_COMMANDS_EACH):
        caller.judge(_attempt(runner, *caller.draw()))


def _with_interruptions(runner, caller):
    """Every interruption must come out of the call, even one that strikes after its command."""

    def strike(*_):
        nonlocal has_struck
        has_struck = True
        if is_armed:
            raise KeyboardInterrupt

    signal.signal(signal.SIGUSR1, strike)
    target = (threading.get_ident(), signal.SIGUSR1)
    for _ in range(_COMMANDS_EACH):
        argv, options = caller.draw()
        delay = caller.random.uniform(0, _LONGEST_DELAY_SECONDS)
        timer = threading.Timer(delay, signal.pthread_kill, target)
        is_armed = has_struck = False
        timer.start()
        try:
            has_struck, is_armed = False, True
            end = _attempt(runner, argv, options)
            is_armed, was_lost = False, has_struck
        except KeyboardInterrupt as interruption:
            end, was_lost = interruption, False
        require(not was_lost, f"an interruption was lost in a call that gave {end!r}")
        caller.judge(end)
        timer.join()


async def _on_a_loop(callers):
    async def task(caller):
        for _ in range(_COMMANDS_EACH):
            argv, options = caller.draw()
            delay = caller.random.choice([None, caller.random.uniform(0, _LONGEST_DELAY_SECONDS)])
            try:
                async with asyncio.timeout(delay):
                    end = await runner.exec(argv, **options)
            except (ExecError, TimeoutError) as error:
                end = error
            caller.judge(end)

    async with aio.open_supervisor(max_running=_SLOTS - 1) as runner:
        await asyncio.gather(*map(task, callers))


def _require_that_an_escape_is_seen(folder, seed):
    """Plants one, by running a writer with no sandbox."""
    caller = Caller(folder, "planted", seed)
    argv, options = caller.draw([confinement.WRITER])
    with blocking.open_supervisor() as runner:
        result = runner.exec(argv, **options | {"sandbox": None})
    try:
        caller.judge(result)
    except Broken as complaint:
        require("wrote outside" in str(complaint), f"a write outside was due, not: {complaint}")
    else:
        raise Broken("a planted write outside went unseen")


def require_rest(descriptors):
    gc.collect()
    left = Snapshot().descendants(os.getpid())
    require(not left, f"these outlived their supervisors: {left}")
    require(len(os.listdir("/proc/self/task")) == 1, "a thread outlived its supervisor")
    now = len(os.listdir("/proc/self/fd"))
    require(now == descriptors, f"the host's descriptors went from {descriptors} to {now}")


def run(service, seed, rounds):
    names = range(1 + _THREADS + _TASKS)
    main, *others = callers = [Caller(service.workspace, f"caller-{n}", seed) for n in names]
    _require_that_an_escape_is_seen(service.workspace, seed)
    descriptors = len(os.listdir("/proc/self/fd"))
    for _ in range(rounds):
        with blocking.open_supervisor(_SLOTS) as runner, ThreadPoolExecutor(_THREADS + 1) as pool:
            running = [pool.submit(_on_a_thread, runner, each) for each in others[:_THREADS]]
            running.append(pool.submit(asyncio.run, _on_a_loop(others[_THREADS:])))
            _with_interruptions(runner, main)
            for each in running:
                each.result()
        confinement.require_one_private_network([main, *others[:_THREADS]])
        confinement.require_one_private_network(others[_THREADS:])
        eventually(lambda: require_rest(descriptors))
    yield f"commands: {listed(sum((each.counts for each in callers), Counter()))}"
    yield f"{sum(each.confined for each in callers)} of them were confined"
