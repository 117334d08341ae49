"""The callers. Each has a thread, and looks for survivors at the moment that it gets an answer."""

import contextlib
import itertools
import threading
import time
from concurrent.futures import Future
from functools import partial

import trio

from soak.service import Connection
from supervisor._api.calls import OperationsRequest, ResolveRequest
from supervisor.errors import SupervisorError
from supervisor.fleet import open_fleet
from support import cluster

ANSWER_SECONDS = 120  # a later answer counts as none
_HEAD_IS_DEAD = "NO_RUNTIME"
_NO_NEW_ATTEMPT = ("OUTCOME_UNKNOWN", "UNAVAILABLE")
_PAUSE_AFTER_ERROR = 0.1


class Commands:
    """`supervisor.fleet` in this process, for threads. It has its own driver, actors and agents."""

    def __init__(self, lease):
        self._opened = Future()
        self._thread = threading.Thread(target=trio.run, args=[self._hold, lease], daemon=True)
        self._thread.start()
        self._fleet, self._token, self._closing = self._opened.result(ANSWER_SECONDS)

    async def _hold(self, lease):
        async with open_fleet(cluster.RAY_ADDRESS, lease) as fleet:
            closing = trio.Event()
            self._opened.set_result((fleet, trio.lowlevel.current_trio_token(), closing))
            await closing.wait()

    def run(self, argv, node):
        """It answers as `Connection.call` does."""
        options = {"node": node, "check": True, "timeout": None, "linger": 0, "grace": 0.2}
        try:
            trio.from_thread.run(partial(self._fleet.exec, argv, **options), trio_token=self._token)
        except SupervisorError as error:
            return {"error": error.code, "message": error.message}
        return {"value": None}

    def close(self):
        self._token.run_sync_soon(self._closing.set)
        self._thread.join(ANSWER_SECONDS)


class Caller:
    """Does work of one kind, again and again."""

    def __init__(self, kind, random, evidence, service, commands, promoter):
        self.work = []  # all that it has begun
        self._kind, self._random, self._evidence = kind, random, evidence
        self._connection, self._commands, self._promoter = Connection(service), commands, promoter
        self._witness = evidence.new_witness()
        self._is_keyed = kind in ("keyed", "idempotent")

    def run(self, stopping):
        with contextlib.closing(self._connection):
            while not stopping.is_set():
                work = self._evidence.new_work(self._kind, self._witness, self._random)
                self.work.append(work)
                (self._settle if self._is_keyed else self._try_once)(work)
                if work.when_heard is None or self._witness.is_held():
                    self._witness = self._evidence.new_witness()

    def _send(self, work):
        """Returns the error's code, if any, and whether a process was alive as the answer came."""
        node = self._random.choice([None, self._random.choice(cluster.nodes())])
        began = time.monotonic()
        if self._kind == "exec":
            answer = self._commands.run(work.argv, node)
        else:
            key = work.name if self._is_keyed else None
            answer = self._connection.call(f"work.{self._kind}", work.arguments, key=key, node=node)
        is_alive = work.witness.is_held()
        evidence, error = self._evidence, answer.get("error")
        evidence.count(self._kind, error or "ok")
        evidence.check(time.monotonic() - began < ANSWER_SECONDS, "calls with no answer", work.name)
        if not error:
            is_right = self._kind == "exec" or answer["value"] == str(work.stem)
            evidence.check(is_right and work.lines("effects"), "wrong answers", (work.name, answer))
        return error, is_alive

    def _note_end(self, work, is_alive, heard):
        work.when_heard = work.traces()
        self._evidence.check(not is_alive, "survivors", f"of {work.name}, which heard {heard}")

    def _check_versions(self, work, earlier_runs, oldest_allowed):
        old = [each for each in work.versions()[earlier_runs:] if each < oldest_allowed]
        detail = f"{work.name} reached {old} after the promotion of {oldest_allowed}"
        self._evidence.check(not old, "calls that reached an old version", detail)

    def _try_once(self, work):
        oldest_allowed = self._promoter.last_promoted
        error, is_alive = self._send(work)
        if error != _HEAD_IS_DEAD:
            self._note_end(work, is_alive, error or "its value")
        self._check_versions(work, 0, oldest_allowed)
        if error:
            time.sleep(_PAUSE_AFTER_ERROR)

    def _settle(self, work):
        """Repeat a keyed call until it has a value, as a careful operator would."""
        has_orphan = False  # an attempt whose head was killed, and which may work on for a lease
        for attempt in itertools.count():
            if not has_orphan:
                earlier_runs, oldest_allowed = len(work.versions()), self._promoter.last_promoted
            error, is_alive = self._send(work)
            has_orphan = error == _HEAD_IS_DEAD or (has_orphan and error in _NO_NEW_ATTEMPT)
            if not has_orphan:
                self._note_end(work, is_alive, error or "its value")
            self._check_versions(work, earlier_runs, oldest_allowed)
            if not error:
                return
            if error == "OUTCOME_UNKNOWN" and self._kind == "keyed":
                self._resolve(work)
            if attempt:  # the first repeat comes at once, to give an overlap its best chance
                time.sleep(_PAUSE_AFTER_ERROR)

    def _resolve(self, work):
        """The files are believed only once the head says that the attempt no longer runs."""
        operations = self._connection.ask(OperationsRequest()).get("operations", [])
        if any(each["key"] == work.name and each["state"] == "unknown" for each in operations):
            self._note_end(work, work.witness.is_held(), "that it no longer runs")
            done = bool(work.lines("effects"))
            request = ResolveRequest(work.name, done, str(work.stem) if done else None)
            if "error" not in self._connection.ask(request):
                self._evidence.count("resolved", "as done" if done else "as not done")

    def repeat_every_key(self):
        """`audit` then finds any that ran again."""
        with contextlib.closing(self._connection):
            for work in self.work if self._is_keyed else []:
                answer = self._connection.call(f"work.{self._kind}", work.arguments, key=work.name)
                self._evidence.check(answer.get("replayed"), "wrong answers", (work.name, answer))

    def audit(self):
        check = self._evidence.check
        for work in self.work:
            traces = work.traces()
            detail = f"{work.name} left {traces}"
            is_unchanged = work.when_heard in (None, traces)
            check(is_unchanged, "survivors", f"{detail}, but {work.when_heard} when it heard")
            check(not work.lines("overlaps"), "overlapping attempts", detail)
            if self._is_keyed:
                check(traces["effects"] <= 1, "repeated effects", detail)
                self._evidence.count("keys", "that ran again" if traces["runs"] > 1 else "run once")
            else:
                check(max(traces.values()) <= 1, "unkeyed work that ran twice", detail)
            refused = self._promoter.refused.intersection(work.versions())
            check(not refused, "bad candidates that served", f"{refused} ran {work.name}")
