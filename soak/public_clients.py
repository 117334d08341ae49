"""Uses `supervisor.client` as a long-lived program would: one client, through every kill.

Threads share a blocking client. Each of their commands writes its number in a ledger, which shows
whether a request was ever sent twice. A thread cannot be cancelled, so an asyncio client does the
cancelling.
"""

import asyncio
import contextlib
import itertools
import threading
import time
from collections import Counter

from soak.kinds import BRISK, DEAF, NAP
from soak.processes import Witness
from soak.service import answer_for
from soak.verdict import require
from supervisor.client import connect, connect_async
from supervisor.errors import SupervisorError

# It lingers after it has written, so that kills often fall between its effect and its answer.
_WRITES_ITS_NUMBER = 'echo $2 >>"$1"; sleep 0.05; echo $2'
_STAYS = f'exec 9<>"$1"; {DEAF}; setsid {NAP} & wait'


def _arguments(script, *parameters):
    return {"argv": ["sh", "-c", script, "sh", *map(str, parameters)], "options": BRISK}


class PublicClients:
    def __init__(self, rig):
        service = rig.service
        self.counts = Counter()
        self.ledger = service.workspace / "clients.ledger"
        self._troubles = rig.troubles
        self._witness = Witness(service.workspace / "cancelled.witness")
        self._numbers = itertools.count()
        self._runs_due = {}  # by number, where the answer says how often the command ran
        self._lock = threading.Lock()
        self._stack = stack = contextlib.ExitStack()
        self._shared = stack.enter_context(connect(service.workspace, service.state))
        self._loop = stack.enter_context(asyncio.Runner())
        async_stack = contextlib.AsyncExitStack()
        connecting = connect_async(service.workspace, service.state)
        self._async = self._loop.run(async_stack.enter_async_context(connecting))
        stack.callback(lambda: self._loop.run(async_stack.aclose()))

    def call(self):
        """Any number of threads may do this at once."""
        number, mark = next(self._numbers), self._troubles.mark()
        arguments = _arguments(_WRITES_ITS_NUMBER, self.ledger, number)
        try:
            answer = self._shared.call("work.run", arguments)
        except SupervisorError as error:
            answer = answer_for(error)
        if answer["error"] is None and answer["stdout"] == f"{number}\n":
            self._runs_due[number] = 1
            self._count("answered")
            return
        self._troubles.excuse(mark, f"call {number} of the shared client", answer)
        if answer["error"] == "NO_RUNTIME" and answer.get("outcome") == "unknown":
            self._count("lost with their runtime")
        elif answer["error"] == "NO_RUNTIME":
            self._runs_due[number] = 0
            self._count("not sent")
        time.sleep(0.1)

    def cancel_a_call(self):
        """One thread at a time."""
        mark = self._troubles.mark()
        answer = self._loop.run(self._cancel_once_running())
        if "runtime" in self._troubles.since(mark):
            self._troubles.wait_out()  # nobody was left to answer, so the keepers get their grace
        require(not self._witness.is_held(), f"a cancelled call has a survivor, after {answer}")
        if answer is None:
            self._count("cancelled")
        else:
            self._troubles.excuse(mark, "a call that was to be cancelled", answer)

    async def _cancel_once_running(self):
        """Returns `None`, or the answer if the call ended before it could be cancelled."""
        arguments = _arguments(_STAYS, self._witness.path)
        call = asyncio.create_task(self._async.call("work.run", arguments))
        while not (call.done() or self._witness.is_held()):
            await asyncio.sleep(0.005)
        call.cancel()
        try:
            return await call
        except asyncio.CancelledError:
            return None
        except SupervisorError as error:
            return answer_for(error)

    def _count(self, what):
        with self._lock:
            self.counts[what] += 1

    def audit(self):
        runs = Counter(map(int, self.ledger.read_text().split()))
        repeated = [number for number, count in runs.items() if count > 1]
        require(not repeated, f"these requests were sent twice: {repeated}")
        untrue = [number for number, due in self._runs_due.items() if runs[number] != due]
        require(not untrue, f"the answers to these requests do not match the ledger: {untrue}")

    def close(self):
        self._stack.close()
