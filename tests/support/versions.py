"""Versions of one package, `demo`, that a test steers by files, and a database that it steers too.

The workspace is the current folder. Each version is known by a label, such as "v1".
"""

import contextlib
import os
import signal
import sqlite3
import threading
from pathlib import Path

from supervisor._api.runtime import ProcessesRequest
from supervisor._common.location import Location
from supervisor._store import files
from supervisor._store.database import Database
from supervisor._store.history import History
from supervisor._store.store import Store, reading
from supervisor.errors import SupervisorError
from support import processes
from support.packages import events, tuned_runtime
from support.running import has_ended, in_a_task, pid_in

_SOURCE = """\
import os, signal, time
from pathlib import Path
import trio
from supervisor.errors import SupervisorError
from supervisor.sdk import Context, tool

LABEL = {label!r}

async def activate(ctx):
    Path(f"{{LABEL}}.pid").write_text(f"{{os.getpid()}}\\n")
    if os.path.exists(f"{{LABEL}}.held"):
        await ctx.exec(["sh", "-c", Path(f"{{LABEL}}.held").read_text()])
    if os.path.exists(f"{{LABEL}}.fault"):
        exec(Path(f"{{LABEL}}.fault").read_text())

async def dispose(ctx):
    Path(f"{{LABEL}}.disposed").touch()

@tool
async def which(ctx: Context) -> str:
    return LABEL

@tool
async def pid(ctx: Context) -> int:
    return os.getpid()

@tool
async def run(ctx: Context, script: str) -> str:
    await ctx.exec(["sh", "-c", script], check=True)
    await ctx.exec(["true"])
    return LABEL

@tool
async def crash(ctx: Context) -> None:
    os._exit(7)
{extra}"""


def source(label, extra=""):
    return _SOURCE.format(label=label, extra=extra).encode()


def digest(label):
    return files.digest_of(source(label))


def spoil(label, statement="raise RuntimeError('spoilt')"):
    """From now on, the version runs this statement in `activate`."""
    Path(f"{label}.fault").write_text(statement)


def mend(label):
    Path(f"{label}.fault").unlink()


def hold(label, gate):
    """The version's next `activate` writes `activating`, and waits at the gate."""
    Path(f"{label}.held").write_text(f"rm {label}.held; echo $$ >activating; {gate.wait}")


def given(*promoted, staged=(), package="demo"):
    """A history in which these versions were promoted in turn. It costs no worker."""
    with contextlib.closing(Store(Location("."))) as store:
        for label in (*promoted, *staged):
            store.stage(package, source(label), "tester")
        for label in promoted:
            previous = store.history.state_of(package).digest
            store.record("promoted", package, digest(label), actor="tester", previous=previous)


def opened(**options):
    """A runtime with no starters. None of its own deadlines passes, however slow the machine."""
    timings = ("start", "canary_start", "ping", "yield_after_cancel", "dispose", "fall_back")
    patient = dict.fromkeys(timings, 50)
    defaults = {**patient, "first_back_off": 0.001, "crash_window": 3600, "starters": {}}
    return tuned_runtime(".", **defaults | options)


async def stage(runtime, data):
    Path("demo.py").write_bytes(data)
    return await runtime.stage("demo.py")


async def operate(runtime, verb, package="demo"):
    """`start`, `stop` or `remove`."""
    return await getattr(runtime, verb)(package)


async def collect_garbage(runtime):
    return [each.digest for each in (await runtime.gc()).removed]


async def generations(runtime):
    """Every generation that is not yet disposed, oldest first."""
    return (await runtime.request(ProcessesRequest())).generations


async def until_generations(runtime, condition):
    """Wait until `condition` holds for the list of generations."""

    async def holds():
        return condition(await generations(runtime))

    await processes.until(holds)


def kinds(package="demo"):
    """The kinds of event in the history, without `staged`."""
    return [event.kind for event in events(".", package) if event.kind != "staged"]


def last_event():
    return events(".", "demo")[-1]


def recorded():
    """The standing that a restart would find."""
    with reading(Location(".")) as database:
        return History(database).state_of("demo")


async def kill_worker(label):
    pid = await pid_in(f"{label}.pid")
    os.kill(pid, signal.SIGKILL)
    await processes.until(lambda: has_ended(pid))


async def begin_in(nursery, work):
    """Returns once the work has been admitted or refused."""
    from trio.testing import wait_all_tasks_blocked  # it imports pytest, which hosts do without

    background = await in_a_task(nursery, work)
    await wait_all_tasks_blocked()
    return background


async def held_call(nursery, runtime, gate):
    """A call whose command, `pid`, waits at the gate. Afterwards it runs one more."""
    Path("waiting").unlink(missing_ok=True)
    script = f"echo $$ >waiting; {gate.wait}"
    call = await begin_in(nursery, runtime.call("demo.run", {"script": script}))
    call.pid = await pid_in("waiting")
    return call


class Pause:
    def __init__(self):
        self._reached, self._resumed = threading.Event(), threading.Event()

    def __call__(self):
        self._reached.set()
        assert self._resumed.wait(processes.PATIENCE)

    async def reached(self):
        await processes.until(self._reached.is_set)

    def resume(self):
        self._resumed.set()


class Disk:
    """Pass `open` as `open_database`. Each cue acts once, at the next event of its kind."""

    def __init__(self):
        self._pauses, self._failures = {}, {}
        self.unreadable = False

    def pause(self, kind):
        self._pauses[kind] = Pause()
        return self._pauses[kind]

    def fail(self, kind, *, landed=False, unreadable=False):
        self._failures[kind] = (landed, unreadable)

    def open(self, path):
        return _SteeredDatabase(path, self)


class _SteeredDatabase(Database):
    def __init__(self, path, disk):
        self._disk = disk
        super().__init__(path)

    def query(self, sql, *parameters):
        if self._disk.unreadable:
            raise SupervisorError("UNAVAILABLE", "Cannot read: disk I/O error.")
        return super().query(sql, *parameters)

    def commit(self, statements):
        kind = kind_written(statements)
        if pause := self._disk._pauses.pop(kind, None):
            pause()
        if kind not in self._disk._failures:
            return super().commit(statements)
        landed, self._disk.unreadable = self._disk._failures.pop(kind)
        if landed:
            super().commit(statements)
        raise sqlite3.OperationalError("disk I/O error")


def kind_written(statements):
    sql, row = statements[0]
    return row[1] if sql.startswith("INSERT INTO events") else None


def play(store, story):
    """Record events of `demo` from text such as "promoted v1, crashed v1, stopped".

    A version is staged when first named. A `*` marks what the runtime did by itself.
    """
    for step in filter(None, story.split(", ")):
        kind, _, label = step.removesuffix("*").partition(" ")
        actor = "automatic" if step.endswith("*") else "tester"
        active = store.history.state_of("demo").digest
        if kind == "staged" or (label and not store.history.matching("demo", digest(label))):
            store.stage("demo", source(label), actor)
        if kind != "staged":
            store.record(
                kind, "demo", digest(label) if label else active, actor=actor, previous=active
            )


def refusal(code, function, *arguments, **keywords):
    """The error that the function must raise, with this code."""
    try:
        function(*arguments, **keywords)
    except SupervisorError as error:
        assert error.code == code, error
        return error
    raise AssertionError(f"did not raise {code}")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def dump(path="state/state.db"):
    """The format, the schema and every row, by a way that shares no code with the store."""
    with contextlib.closing(sqlite3.connect(path)) as connection:

        def rows(sql):
            return connection.execute(sql).fetchall()

        tables = rows("SELECT name FROM sqlite_master WHERE type = 'table'")
        return {
            "format": rows("PRAGMA user_version") + rows("PRAGMA application_id"),
            "schema": rows("SELECT type, name, tbl_name, sql FROM sqlite_master ORDER BY name"),
            **{name: rows(f"SELECT * FROM {name}") for (name,) in tables},
        }
