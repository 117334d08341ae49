"""A wrapped MCP server that leaves processes behind, and is swapped, rolled back and killed."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from random import Random

from soak import gauges
from soak.http_clients import NEW, OLD, Client
from soak.processes import Snapshot, Witness
from soak.service import Connection
from soak.verdict import eventually, require
from supervisor._api.state import StatusRequest

_KINDS = list(itertools.product((OLD, NEW), ("/mcp", "/mcp/web")))
# It answers from threads, so out of order. `leave` starts a process that ignores SIGTERM.
_SERVER = """
import json, subprocess, sys, threading, time

LEAVE = '''exec 3>"$0"; trap '' TERM; setsid sleep 200 >/dev/null 2>&1 &'''
writing = threading.Lock()

def result_of(method, params):
    if method == "initialize":
        about = {"protocolVersion": "2025-11-25", "serverInfo": {"name": "soak", "version": "1"}}
        return about | {"capabilities": {"tools": {}}}
    if method == "tools/list":
        schema = {"type": "object"}
        return {"tools": [{"name": name, "inputSchema": schema} for name in ("echo", "leave")]}
    if method == "tools/call":
        text = params["arguments"]["text"]
        if params["name"] == "leave":
            subprocess.run(["sh", "-c", LEAVE, text], stdin=subprocess.DEVNULL)
            time.sleep(params["arguments"].get("seconds", 0))
        return {"content": [], "isError": False, "structuredContent": {"result": text}}

def answer(request):
    result = result_of(request["method"], request.get("params"))
    outcome = {"result": result} if result else {"error": {"code": -32601, "message": "No."}}
    with writing:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)

for request in map(json.loads, sys.stdin):
    if "id" in request:
        threading.Thread(target=answer, args=[request], daemon=True).start()
"""


class _Phase:
    def __init__(self, service, seed):
        self._service, self._random = service, Random(seed)
        self._numbers = itertools.count()
        self.calls = 0
        service.packages, service.wraps = ("web",), True
        service.start()
        with contextlib.closing(Connection(service)) as connection:
            port = int(connection.ask(StatusRequest())["http"].rpartition(":")[2])
        self._client = partial(Client, port, (service.state / "http.token").read_text().strip())
        self._wrap()

    def _command(self, name, *arguments, status=0):
        service = self._service
        where = ["--workspace", service.workspace, "--state", service.state]
        argv = [sys.executable, "-m", "supervisor", name, *where, "web", *arguments]
        done = subprocess.run(argv, capture_output=True, text=True)
        require(done.returncode == status, f"{name} gave {done}")

    def _wrap(self, first_line="", status=0):
        server = self._service.workspace / "server.py"
        server.write_text(f"{first_line}{_SERVER}# {next(self._numbers)}\n")
        self._command("wrap", "--from", server, "--", "python", server.name, status=status)

    def _call_until(self, done, kind):
        with contextlib.closing(self._client(*kind)) as client:
            count = 0
            while not done.is_set():
                text, count = str(next(self._numbers)), count + 1
                require(client.value_of("echo", text=text) == text, "a client got another's answer")
            return count

    def _leave_a_process(self, client, seconds=0):
        witness = Witness(self._service.workspace / f"{next(self._numbers)}.witness")
        client.begin("leave", text=str(witness.path), seconds=seconds)
        eventually(lambda: require(witness.is_held(), "the server started no process"))
        return witness

    def swap_under_calls(self):
        done = threading.Event()
        with ThreadPoolExecutor(len(_KINDS)) as pool, contextlib.ExitStack() as at_end:
            at_end.callback(done.set)
            callers = [pool.submit(self._call_until, done, kind) for kind in _KINDS]
            client = at_end.enter_context(contextlib.closing(self._client(OLD)))
            witness = self._leave_a_process(client)
            client.result()
            self._wrap("raise SystemExit(1)", status=1)
            require(witness.is_held(), "a rejected candidate ended the working server")
            self._wrap()
            eventually(lambda: require(not witness.is_held(), "a process outlived its generation"))
            self._command("rollback")
            self._wrap()  # so that no version is killed twice, which would count as its fault
        self.calls += sum(caller.result() for caller in callers)

    def kill_during_a_call(self):
        eventually(partial(gauges.read, self._service))
        roles = self._service.roles()
        [worker] = roles["worker"]
        victim = self._random.choice([worker, *Snapshot().descendants(worker.pid)])
        with contextlib.closing(self._client(*self._random.choice(_KINDS))) as client:
            witness = self._leave_a_process(client, seconds=200)
            os.kill(victim.pid, signal.SIGKILL)
            text = client.result()["content"][0]["text"]
            require(text.startswith("WORKER_LOST"), f"with {victim} killed, a call got {text}")
            require(not witness.is_held(), f"a process outlived the kill of {victim}")
            require(client.value_of("echo", text="again") == "again", "it was not restarted")


def run(service, seed, rounds):
    phase, first = _Phase(service, seed), None
    for _ in range(rounds + 1):
        phase.swap_under_calls()
        phase.kill_during_a_call()
        first = first or eventually(partial(gauges.read, service))
    last = eventually(partial(gauges.require_flat, service, first))
    service.shut_down()
    yield f"{phase.calls:,} calls through {3 * (rounds + 1)} swaps, and none failed"
    yield f"{rounds + 1} kills of the server, its worker or their guards left no process"
    yield gauges.describe(first, last)
