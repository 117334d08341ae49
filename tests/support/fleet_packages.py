"""A runtime on a `local_fleet`, and versions of `demo` that say where they run.

The head's clock runs at a tenth of its speed, so that a busy machine does not make a healthy node
unreachable. `Head.tick` moves it on, once each healthy node has been heard from.
"""

import contextlib
import math
import time
from pathlib import Path

import trio

from supervisor._api.calls import CallRequest
from supervisor._common.arguments import encode_arguments
from supervisor._common.location import Location
from supervisor._store import files
from supervisor._store.store import Store
from supervisor.errors import SupervisorError
from support import processes, versions
from support.local_fleet import PATIENT_LEASE, local_fleet
from support.running import in_a_task, pid_in

SHORT_LEASE = 3
# A node that has failed to start a version tries again only after `tick(BACK_OFF)`.
BACK_OFF = 1000

_TOOLS = """
NODE = os.environ.get("NODE")
with open("loaded", "a") as file:
    print(LABEL, NODE, file=file)

@tool
async def where(ctx: Context, script: str = "", amount: int = 0) -> str:
    if script:
        await ctx.exec(["sh", "-c", script], check=True, grace=0.1)
    return f"{LABEL} {NODE}"

@tool
async def start_job(ctx: Context, name: str) -> int:
    return (await ctx.start_job(name, ["sleep", "50"])).pid

@tool
async def find_job(ctx: Context, name: str) -> list:
    return [NODE, name in ctx.jobs]

@tool(idempotent=True)
def stick() -> None:
    Path("stuck").write_text(f"{os.getpid()}\\n")
    time.sleep(50)
"""


def source(label):
    return versions.source(label, _TOOLS)


def digest(label):
    return files.digest_of(source(label))


def given(*promoted):
    """As `versions.given`."""
    with contextlib.closing(Store(Location("."))) as store:
        for label in promoted:
            store.stage("demo", source(label), "tester")
            previous = store.history.state_of("demo").digest
            store.record("promoted", "demo", digest(label), actor="tester", previous=previous)


def spoil_on(node, label, statement="raise RuntimeError('spoilt')"):
    versions.spoil(label, f"if NODE == {node!r}: {statement}")


def loads(label):
    """The nodes on which a worker has loaded this version, in order."""
    lines = map(str.split, Path("loaded").read_text().splitlines())
    return [node for its_label, node in lines if its_label == label]


class Head:
    """`log` has the fields of each event that the runtime has logged, with its name as `event`."""

    def __init__(self, runtime, fleet, clock, log):
        self.runtime, self.fleet, self.cluster, self.log = runtime, fleet, fleet.cluster, log
        self.cut_off = set()
        self.doomed = set()  # those with a short lease, which may run out at any time
        self._clock = clock

    async def where(self, node=None, **options):
        return await self.runtime.call("demo.where", node=node, **options)

    async def everywhere(self):
        """The version that answers on each node that is not cut off."""
        names = sorted(self.fleet.states().keys() - self.cut_off)
        return [await self.where(name) for name in names]

    async def reply(self, tool, arguments=None, on_progress=None, **options):
        request = CallRequest(tool, encode_arguments(arguments or {}), [], **options)
        return await self.runtime.request(request, on_progress)

    async def held_call(self, nursery, gate, node=None, **options):
        """A call whose command, `pid`, waits at the gate."""
        Path("waiting").unlink(missing_ok=True)
        script = {"script": f"echo $$ >waiting; {gate.wait}"}
        call = await in_a_task(
            nursery, self.runtime.call("demo.where", script, node=node, **options)
        )
        call.pid = await pid_in("waiting")
        return call

    async def promote(self, label, **terms):
        staged = await versions.stage(self.runtime, source(label))
        return await self.runtime.promote("demo", staged, **terms)

    async def nodes(self):
        return {node.name: node for node in (await self.runtime.status()).nodes}

    async def metrics(self):
        return (await self.runtime.metrics()).text

    async def tick(self, seconds=0.5):
        for name, state in self.fleet.states().items():
            if state == "ready" and name not in self.cut_off | self.doomed:
                await self.fleet.exec(["true"], node=name)
        self._clock.jump(seconds)
        await trio.sleep(0.001)

    async def until(self, condition):
        """Let time pass on the head until the condition holds."""
        deadline = time.monotonic() + 2 * processes.PATIENCE  # it may take a lease or two
        while not condition():
            assert time.monotonic() < deadline, f"still false: {condition}"
            await self.tick()
            await trio.sleep(0.01)

    async def join(self, name, **environment):
        self.cluster.join(name, **environment)
        await self.until(lambda: self.fleet.states().get(name) == "ready")

    async def cut(self, name):
        """Returns once the head has noticed."""
        self.cut_unnoticed(name)
        await self.until(lambda: self.fleet.states()[name] != "ready")

    def cut_unnoticed(self, name):
        self.cluster.cut(name)
        self.cut_off.add(name)

    async def heal(self, name):
        self.cluster.heal(name)
        self.cut_off.remove(name)
        await self.until(lambda: self.fleet.states()[name] == "ready")

    async def on_doomed_node(self, nursery, name, work, sign="waiting"):
        """Join a node with a short lease, and begin `work()`, which writes a pid to `sign`.

        If the lease runs out by accident before that, the work is begun again. The node's later
        sessions are patient.
        """
        self.doomed.add(name)
        self.fleet.for_runtime.lease, path = SHORT_LEASE, Path(sign)
        await self.join(name)
        while True:
            pending = await in_a_task(nursery, work())
            await self.until(lambda done=pending.settled: path.exists() or done.is_set())
            if path.exists():
                break
            await self.until(lambda: self.fleet.states()[name] == "ready")
        self.fleet.for_runtime.lease = PATIENT_LEASE
        pending.pid = await pid_in(sign)
        return pending


@contextlib.asynccontextmanager
async def head_of(clock, *names, lease=PATIENT_LEASE, **options):
    """`clock` is the fixture `mock_clock`. The options are those of `versions.opened`."""
    clock.rate, log = 0.1, []
    defaults = {"call": math.inf, "first_back_off": BACK_OFF, "longest_back_off": 0.001}
    defaults["log"] = lambda event, **fields: log.append(fields | {"event": event})
    async with (
        local_fleet(*names, lease=lease) as fleet,
        versions.opened(fleet=fleet.for_runtime, **defaults | options) as runtime,
    ):
        head = Head(runtime, fleet, clock, log)

        async def all_have_answered():
            return all(node.state != "starting" for node in (await head.nodes()).values())

        await processes.until(all_have_answered)
        try:
            yield head
        finally:
            clock.rate = 1
            for name in head.cut_off:
                fleet.cluster.heal(name)


async def outcome_of(work):
    """Its value, or all that can be seen of its error."""
    try:
        return await work
    except SupervisorError as error:
        result = getattr(error, "result", None)
        seen = result and (result.code, result.stdout)
        return type(error), error.code, error.message, error.details, seen
