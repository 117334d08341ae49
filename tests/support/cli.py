"""Runs the `supervisor` command in the current folder, and talks to its runtime.

State goes under the test's own XDG_STATE_HOME, unless a test passes `--state`.
"""

import contextlib
import json
import os
import pty
import socket
import subprocess
import sys
from pathlib import Path

from supervisor._api import parse_request
from supervisor._client import ReconnectingClient, ThreadScheduler
from supervisor._common.address import short_path
from supervisor._common.coroutines import run_without_loop
from supervisor._common.location import Location
from supervisor._store.store import Store
from support import processes
from support.packages import write_package

# The alarm ends whatever a failed test leaves. Signals start as in a shell's foreground job.
_LAUNCHER = """
import signal
signal.alarm(55)
for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
    signal.signal(number, signal.SIG_DFL)
{before}
from supervisor.cli import main
main()
"""

PROBE = '''
@tool
async def sh(ctx: Context, script: str) -> str:
    """Run a script.

    It must succeed.
    """
    return (await ctx.exec(["sh", "-c", script], check=True)).stdout

@tool
async def pid(ctx: Context) -> int:
    return os.getpid()

@tool
async def say(ctx: Context, text: str, times: int = 1) -> None:
    for _ in range(times):
        print(text)
'''

# For `probe.sh`: makes the file `running`, and stays until it is stopped.
STAY = "touch running; exec sleep 50"


def argv(*arguments, before=""):
    """`before` is Python, run in the command's process ahead of it."""
    return [sys.executable, "-P", "-c", _LAUNCHER.format(before=before), *map(str, arguments)]


def environment(**changes):
    """The test's own, with output buffered as it is for a user."""
    return {k: v for k, v in os.environ.items() if k != "PYTHONUNBUFFERED"} | changes


@contextlib.contextmanager
def started(*arguments, under=(), before="", env=None, **options):
    """A running command, with its output in text pipes. `env` is laid over the test's."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [*under, *argv(*arguments, before=before)]
    options = {"text": True} | pipes | options
    with subprocess.Popen(command, env=environment(**env or {}), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process, status=0, input=None):
    """Waits for the exit status `status`. No traceback of ours may have been printed."""
    stdout, stderr = process.communicate(input)
    assert process.returncode == status, (process.returncode, stdout, stderr)
    assert "supervisor/cli/" not in str(stderr), stderr
    return subprocess.CompletedProcess(process.args, status, stdout, stderr)


def run(*arguments, status=0, input=None, **options):
    if input is not None:
        options["stdin"] = subprocess.PIPE
    with started(*arguments, **options) as process:
        return finish(process, status, input)


def document(command, *arguments, **options):
    """The one JSON document that a command prints with `--json`."""
    done = run(command, "--json", *arguments, **options)
    assert done.stderr == ""
    return json.loads(done.stdout)


def refusal(code, command, *arguments, status=1, **options):
    """The error that a command must fail with."""
    error = document(command, *arguments, status=status, **options)["error"]
    assert error["code"] == code, error
    return error


class Terminal:
    """A command whose stdout and stderr are a terminal, 80 columns wide."""

    def __init__(self, process, fd):
        self.process = process
        self._fd = fd
        self._shown = b""

    def read(self, until=None):
        """All that has been shown, once that includes `until`, or else at the end."""
        with contextlib.suppress(OSError):  # EIO is a terminal's end of file
            while until is None or until.encode() not in self._shown:
                self._shown += os.read(self._fd, 65536)
        shown = self._shown.decode(errors="replace").replace("\r\n", "\n")
        assert until is None or until in shown, shown
        return shown


@contextlib.contextmanager
def on_terminal(*arguments, env=None):
    ours, theirs = pty.openpty()
    env = {"TERM": "xterm", "COLUMNS": "80", "NO_COLOR": ""} | (env or {})
    with (
        open(ours, "rb"),
        open(theirs, "wb") as screen,
        started(*arguments, env=env, stdout=screen, stderr=screen) as process,
    ):
        screen.close()
        yield Terminal(process, ours)


def shown_on_terminal(*arguments, status=0, env=None):
    with on_terminal(*arguments, env=env) as terminal:
        shown = terminal.read()
        assert terminal.process.wait() == status, shown
        return shown


def logged(serve, event):
    """Reads on in the log of a `serve` up to this event, and returns it."""
    for line in serve.stderr:
        assert line.startswith("{"), line + serve.stderr.read()
        if (entry := json.loads(line))["event"] == event:
            return entry
    raise AssertionError(f"serve ended without logging {event!r}")


@contextlib.contextmanager
def serving(*arguments, **options):
    """A `supervisor serve` that is ready. Leaving the block ends it, if nothing else has."""
    with started("serve", *arguments, **options) as serve:
        try:
            logged(serve, "ready")
            yield serve
        finally:
            serve.terminate()
            serve.wait()


def here():
    return Location(".")


class JsonClient:
    """Sends requests, and gives their replies, as the JSON that crosses the socket."""

    def __init__(self, client):
        self.pid = client.runtime_pid
        self._client = client

    def request(self, op, on_progress=None, **params):
        request = parse_request(op, params)
        return run_without_loop(self._client.request(request, on_progress)).to_json()


@contextlib.contextmanager
def connect(location):
    """As the command line connects: it may start a runtime, and keeps to that one."""
    client = ReconnectingClient(location, ThreadScheduler(), via="cli", reconnects=False)
    try:
        run_without_loop(client.connect())
        yield JsonClient(client)
    finally:
        run_without_loop(client.aclose())


def ask(op, **params):
    """One request, from this process."""
    with connect(here()) as client:
        return client.request(op, **params)


def call_params(tool, env=None, **arguments):
    return {"tool": tool, "arguments": arguments, "texts": [], "env": env or dict(os.environ)}


def call(tool, **arguments):
    return ask("call", **call_params(tool, **arguments))["value"]


def promote_params(name, body):
    """Writes NAME.py too."""
    source = write_package(".", name, body).read_bytes().decode("latin-1")
    return {"package": name, "source": source, "digest": "", "expect": None, "reason": None}


def promote(name="probe", body=PROBE):
    return ask("promote", **promote_params(name, body))["digest"]


def given_probe():
    """PROBE is active, as after `promote()`, at the cost of no runtime and no worker."""
    with contextlib.closing(Store(here())) as store:
        digest = store.stage("probe", write_package(".", "probe", PROBE).read_bytes(), "tester")
        store.record("promoted", "probe", digest, actor="tester")


def held_in_activate(gate):
    """A package like PROBE that makes the file `activating`, and comes up once `gate` opens."""
    script = f"[ -e activating ] || {{ touch activating; {gate.wait}; }}"
    return f"{PROBE}\nasync def activate(ctx):\n    await ctx.exec(['sh', '-c', {script!r}])\n"


def wait_for_file(name):
    processes.block_until(Path(name).exists)


class Wire:
    """A client that can send without waiting, and leave without a word."""

    def __init__(self):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(55)
        with short_path(here().socket) as address:
            self.socket.connect(address)
        self._incoming = self.socket.makefile("rb")
        self.greeting = self.receive()

    def send(self, op, id=1, **params):
        self.socket.sendall(framed({"id": id, "op": op, "params": params}))

    def receive(self):
        """The next message, or None once the runtime has hung up."""
        header = self._incoming.read(4)
        return json.loads(self._incoming.read(int.from_bytes(header))) if header else None

    def close(self):
        self._incoming.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def framed(message):
    payload = json.dumps(message).encode()
    return len(payload).to_bytes(4) + payload
