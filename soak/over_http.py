"""HTTP clients that call, misbehave and vanish, while their package is swapped."""

import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from random import Random

from soak import gauges
from soak.http_clients import NEW, OLD, Client, misbehave
from soak.processes import Witness
from soak.service import Connection
from soak.verdict import eventually, require
from supervisor._api.packages import PromoteRequest, RollbackRequest, StageRequest
from supervisor._api.state import StatusRequest

OPTIONS = ("--http", "127.0.0.1:0")

_KINDS = list(itertools.product((OLD, NEW), ("/mcp", "/mcp/web")))
_PACKAGE = """
from supervisor.sdk import Context, tool

@tool
async def echo(ctx: Context, text: str) -> str:
    return (await ctx.exec(["printf", "%s", text], check=True)).stdout

@tool
async def stay(ctx: Context, witness: str) -> None:
    await ctx.exec(["sh", "-c", 'exec 3>"$0"; setsid sleep 200 & sleep 200', witness])
"""


class _Phase:
    def __init__(self, service, seed):
        self._service, self._random = service, Random(seed)
        self._numbers = itertools.count()
        self.calls = self.vanished = 0
        self._departed = []  # clients, each with the witness of its call
        service.packages = ("web",)
        service.start()
        self._port = int(self._ask(StatusRequest())["http"].rpartition(":")[2])
        self._token = (service.state / "http.token").read_text().strip()
        self._client = partial(Client, self._port, self._token)
        self._promote()

    def _ask(self, request):
        with contextlib.closing(Connection(self._service)) as connection:
            answer = connection.ask(request)
        require("error" not in answer, f"{request.op} gave {answer}")
        return answer

    def _promote(self):
        source = f"{_PACKAGE}# {next(self._numbers)}\n".encode()
        self._ask(PromoteRequest("web", self._ask(StageRequest("web", source))["digest"]))

    def _call_until(self, done, kind):
        with contextlib.closing(self._client(*kind)) as client:
            for count in itertools.count():
                if done.is_set():
                    return count
                text = str(next(self._numbers))
                require(client.value_of("echo", text=text) == text, "a client got another's answer")
        return None

    def _staying(self, kind):
        """A client whose call has started its processes, and the witness of those."""
        witness = Witness(self._service.workspace / f"{next(self._numbers)}.witness")
        client = self._client(*kind)
        client.begin("stay", witness=witness.path)
        eventually(lambda: require(witness.is_held(), "a call did not start"))
        return client, witness

    def round(self):
        done = threading.Event()
        with ThreadPoolExecutor(len(_KINDS)) as pool, contextlib.ExitStack() as at_end:
            at_end.callback(done.set)
            callers = [pool.submit(self._call_until, done, kind) for kind in _KINDS]
            vanishing = [self._staying(kind) for kind in _KINDS]
            polite, its_witness = self._staying(self._random.choice(_KINDS[:2]))
            self._promote()
            for _ in range(20):
                misbehave(self._port, self._token, self._random)
            for client, _ in vanishing:
                client.hang_up(resets=self._random.random() < 0.5)
            polite.close()
            require(not its_witness.is_held(), "a command outlived the DELETE of its session")
            self._ask(RollbackRequest("web"))
        self.calls += sum(caller.result() for caller in callers)
        self.vanished += len(vanishing)
        self._departed += vanishing
        self._delete_sessions_without_calls()

    def _delete_sessions_without_calls(self):
        """They must still be there. Left alone for a day, they would count as a leak."""
        for client, witness in list(self._departed):
            if not witness.is_held():
                client.close()
                self._departed.remove((client, witness))

    def require_departed_are_gone(self):
        held = [witness.path for _, witness in self._departed if witness.is_held()]
        require(not held, f"commands outlived their clients: {held}")

    def shut_down_under_calls(self):
        staying = [self._staying(kind) for kind in _KINDS]
        self._service.shut_down(drain=0)
        for client, _ in staying:
            text = client.result()["content"][0]["text"]
            require(text.startswith("SHUTTING_DOWN"), f"at shutdown a call got {text}")


def run(service, seed, rounds):
    phase = _Phase(service, seed)
    phase.round()
    eventually(phase.require_departed_are_gone)
    first = eventually(partial(gauges.read, service))
    for _ in range(rounds):
        phase.round()
    eventually(phase.require_departed_are_gone)
    last = eventually(partial(gauges.require_flat, service, first))
    phase.shut_down_under_calls()
    yield f"{phase.calls:,} calls through {2 * (rounds + 1)} swaps, and none failed"
    yield f"{phase.vanished} clients vanished, and left no process"
    yield gauges.describe(first, last)
