"""`def` and `async def`, on trio and on asyncio: each keeps the same promises."""

from pathlib import Path

import pytest
import trio
import trio.testing

from supervisor._api.calls import CallRequest, encoded
from support import processes
from support.calls import commands, start_call
from support.running import LONG, SLEEP, appears, failure, has_ended, pid_in
from worker.kinds import KINDS, on_each_loop, with_plain_copies

# It writes its pid to `held`. At SIGTERM it writes `termed`, and stays until there is a `release`.
LINGERS = (
    "trap ': >termed' TERM; echo $$ >held; "
    f"until [ -e release ] || [ $((turns += 1)) = {LONG}00 ]; do sleep 0.01; done"
)

COMMON = f"""
import asyncio, concurrent.futures, contextlib, functools, threading
from dataclasses import dataclass
import anyio
from supervisor.sdk import Receipt, settings

@settings
@dataclass
class Config:
    colour: str = "green"

LINGERS = ["sh", "-c", {LINGERS!r}]
LONG, SLEEP = {LONG}, {SLEEP.split()!r}

def is_held():
    return os.path.exists(f"/proc/{{int(Path('held').read_text())}}")

def block_until(name):
    deadline = time.monotonic() + LONG
    while not os.path.exists(name) and time.monotonic() < deadline:
        time.sleep(0.01)

async def appears(name):
    while not os.path.exists(name):
        await anyio.sleep(0.01)
"""

IN_EACH_KIND = """
    @tool
    async def add(a: int, b: int) -> int:
        return a + b

    @tool
    async def pid():
        return os.getpid()

    @tool
    async def members(ctx):
        ctx.log.info("here")
        await ctx.progress(1, 2, "half")
        big = "x" * 1_000_000  # more than the socket holds
        echoed = (await ctx.exec(["cat"], input=big)).stdout == big
        async with ctx.start(["cat"]) as job:
            await job.write("one\\n")
            await job.close_stdin()
            lines = [line async for line in job]
        return [ctx.settings.colour, str(ctx.path("a")), "PATH" in ctx.env, ctx.key, echoed, lines]

    @tool
    async def fail(ctx, how: str):
        if how == "command":
            await ctx.exec(["false"], check=True)
        raise {
            "cleanly": SupervisorError("NOT_FOUND", "No such row."),
            "exit": SystemExit(3),
            "interrupt": KeyboardInterrupt(),
            "cancelled": asyncio.CancelledError(),
        }[how]

    @tool
    async def find_nothing():
        return next(iter([]))

    @tool
    async def give_up(attempts: int):
        error = None
        for attempt in range(attempts):
            previous, error = error, ValueError(attempt)
            error.__cause__ = previous
        raise error

    @tool
    async def linger(ctx, in_job: bool):
        try:
            if in_job:
                async with ctx.start(LINGERS, grace=LONG) as job:
                    await job.wait()
            await ctx.exec(LINGERS, grace=LONG)
        finally:
            Path("left").write_text(f"held: {is_held()}")

    @tool
    async def retry(ctx):
        while True:
            try:
                await ctx.exec(["sh", "-c", f"echo $$ >held; exec sleep {LONG}"])
            except Exception:
                pass

    @tool
    async def report_for_ever(ctx):
        Path("begun").touch()
        while True:
            with contextlib.suppress(Exception):
                await ctx.progress("busy")

    @tool
    async def start_job(ctx, name: str):
        try:
            return ["started", (await ctx.start_job(name, ["cat"])).pid]
        except SupervisorError as error:
            return [error.code, ctx.jobs[name].pid]

    @tool
    async def echo(ctx, name: str, text: str):
        await ctx.jobs[name].write(text)
        Path("reading").touch()
        return await ctx.jobs[name].readline()

    @tool
    async def stop_job(ctx, name: str):
        return (await ctx.jobs[name].stop()).ended

    @tool
    async def fork(ctx, then: str):
        if child := os.fork():
            return child
        signal.alarm(LONG)
        if then == "exec":
            await ctx.exec(["touch", "ran"])
        return "the copy's answer"

    @tool
    async def child_status(child: int):
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
"""

IN_THREADS = """
everyone = threading.Barrier(60)

@tool
def meet():
    return everyone.wait(LONG)

@tool
def stuck(ctx):
    Path("stuck").touch()
    block_until("release")
    Path("ended").touch()

@tool
def fan_out(ctx, script: str):
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda n: ctx.exec(["sh", "-c", script, str(n)]).stdout, range(8)))

@tool
def own_loops(ctx):
    async def main():
        await anyio.sleep(0)
        return ctx.exec(["echo", "inside"]).stdout
    return [asyncio.run(main()), trio.run(main)]

kept = []

@tool
def keep_job(ctx):
    kept.append(ctx.start_job("kept", ["cat"]))
    Path("reading").touch()
    kept[0].read()

@tool
def use_kept_job():
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(kept[0].write, "still here\\n").result()
    try:
        return kept[0].readline()
    finally:
        kept[0].stop()

@tool
async def use_kept_job_on_the_loop():
    kept[0].poll()

@tool
def tidy(ctx):
    job = ctx.start_job("tidied", ["sh", "-c", f"echo $$ >held; exec sleep {LONG}"])
    try:
        job.wait()
    finally:
        job.stop()

@tool
def forgets_to_await():
    return appears("nothing")

def traced(function):
    @functools.wraps(function)
    def wrapper(*arguments, **named):
        return function(*arguments, **named)
    return wrapper

@traced
@tool
async def wrapped(ctx: Context):
    return (await ctx.exec(["echo", "awaited"])).stdout

@tool
async def limit_threads(stack_bytes: int):
    threading.stack_size(stack_bytes)

def find(key):
    return Receipt({}, f"{key} in {threading.current_thread() is threading.main_thread()}")

def find_with_context(ctx, key):
    return Receipt({}, ctx.exec(["echo", key]).stdout)

@tool(reconcile=find)
async def pay():
    raise ValueError

@tool(reconcile=find_with_context)
def pay_plainly():
    raise ValueError

@tool
def needs(what: str):
    if what == "asyncio":
        asyncio.get_running_loop()
    if what == "trio":
        trio.current_time()
    anyio.current_time()

@tool
async def sleeps(on: str):
    await {"trio": trio, "asyncio": asyncio}[on].sleep(0.001)

@tool
async def yields(on: str):
    await {"trio": trio, "asyncio": asyncio}[on].sleep(0)
"""

ONLY_ON_TRIO = """
def activate(ctx):
    global greeting
    greeting = ctx.exec(["echo", "activated"]).stdout

@tool
def from_activate():
    return greeting
"""

ONLY_ON_ASYNCIO = """
async def activate():
    global server, background, requests
    requests = asyncio.Queue()

    async def double():
        while True:
            number, answer = await requests.get()
            answer.set_result(2 * number)

    async def respond(reader, writer):
        await reader.readuntil(b"\\r\\n\\r\\n")
        writer.write(b"HTTP/1.0 200 OK\\r\\n\\r\\nserved")
        writer.close()

    background = asyncio.create_task(double())
    server = await asyncio.start_server(respond, "127.0.0.1", 0)

@tool
async def ordinary_asyncio(ctx):
    import httpx2

    async def echo(word):
        return (await ctx.exec(["echo", "-n", word])).stdout

    answer = asyncio.get_running_loop().create_future()
    await requests.put((21, answer))
    found = [await asyncio.wait_for(answer, LONG), *await asyncio.gather(echo("a"), echo("b"))]
    async with asyncio.TaskGroup() as group:
        task = group.create_task(echo("c"))
    found += [task.result(), await asyncio.to_thread(str, "d")]
    process = await asyncio.create_subprocess_exec("echo", "-n", "e", stdout=-1)
    found.append((await process.communicate())[0].decode())
    async with httpx2.AsyncClient(trust_env=False, timeout=LONG) as client:
        port = server.sockets[0].getsockname()[1]
        return [*found, (await client.get(f"http://127.0.0.1:{port}")).text]

@tool
async def cancel_often(ctx, in_job: bool):
    task = asyncio.create_task(linger(ctx, in_job))
    await appears("held")
    task.cancel()
    await appears("termed")
    for _ in range(5):
        task.cancel()
        await asyncio.sleep(0)
    was_waiting = not task.done()
    Path("release").touch()
    await asyncio.wait([task])
    return [was_waiting, task.cancelled()]

@tool
async def time_out(ctx):
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(0):
            await ctx.exec(SLEEP)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(0), ctx.start(SLEEP):  # cancelled while the job starts
            return "the cancellation was lost"
    with anyio.move_on_after(0.01) as scope:
        await ctx.exec(SLEEP)
    Path("timed out").touch()
    await appears("release")
    return [scope.cancelled_caught, asyncio.current_task().cancelling()]

@tool
async def exit_in_task(wait: bool):
    async def leave():
        sys.exit(4)
    task = asyncio.create_task(leave())
    await (task if wait else asyncio.wait([task]))
    asyncio.get_running_loop().stop()
    return "went on"

@tool
async def use_context_in_another_loop(ctx):
    await asyncio.to_thread(asyncio.run, ctx.exec(["touch", "ran"]))

@tool
async def fork_and_wait():
    async def bystander():
        with open("steps", "a") as steps:
            steps.write("step\\n")
    task = asyncio.create_task(bystander())
    child = os.fork()
    await task
    return child
"""

PACKAGES = on_each_loop(
    COMMON + with_plain_copies(IN_EACH_KIND) + IN_THREADS,
    trio_only=ONLY_ON_TRIO,
    asyncio_only=ONLY_ON_ASYNCIO,
)

each_kind = pytest.mark.parametrize("kind", KINDS)
each_loop = pytest.mark.parametrize("package", PACKAGES)


@each_kind
async def test_every_kind_has_the_whole_context_and_may_do_without_it(shared, kind):
    assert await shared.call(f"{kind}add", {"a": 1, "b": 2}) == 3
    found = await shared.call(f"{kind}members", key=kind)
    assert found == ["green", f"{shared.workspace}/a", True, kind, True, ["one\n"]]
    reports = []
    await shared.request(CallRequest(f"{kind}members", encoded({}), []), reports.append)
    assert [(each.done, each.total, each.message) for each in reports] == [(1, 2, "half")]


@each_kind
async def test_whatever_any_kind_raises_fails_only_its_call(shared, kind):
    def fail(code, how):
        return failure(code, shared.call(f"{kind}fail", {"how": how}))

    worker = await shared.call(f"{kind}pid")
    assert (await fail("NOT_FOUND", "cleanly")).message == "No such row."
    assert (await fail("EXEC_FAILED", "command")).result.code == 1
    for how, name in [
        ("exit", "SystemExit: 3"),
        ("interrupt", "KeyboardInterrupt"),
        ("cancelled", "CancelledError"),
    ]:
        message = (await fail("TOOL_FAILED", how)).message
        assert f"{kind}fail raised {name}" in message
        assert message.count("File ") == 1
    assert await shared.call(f"{kind}pid") == worker


@each_kind
async def test_the_causes_of_an_error_are_shown_however_many_there_are(shared, kind):
    error = await failure("TOOL_FAILED", shared.call(f"{kind}find_nothing"))
    assert "next(iter([]))" in error.message  # Python makes StopIteration the cause of another
    error = await failure("TOOL_FAILED", shared.call(f"{kind}give_up", {"attempts": 2000}))
    assert "raised ValueError: 1999" in error.message


@each_kind
@pytest.mark.parametrize("in_job", [False, True])
async def test_a_cancelled_tool_goes_on_only_once_its_processes_are_gone(
    shared, nursery, kind, in_job
):
    call = await start_call(nursery, shared, f"{kind}linger", {"in_job": in_job})
    await pid_in("held")
    call.scope.cancel()
    await appears("termed")
    await shared.call(f"{kind}pid")  # so the worker has read the cancellation
    Path("release").touch()
    await call.cancel()
    assert Path("left").read_text() == "held: False"


@each_kind
@pytest.mark.parametrize(("tool", "sign"), [("retry", "held"), ("report_for_ever", "begun")])
async def test_a_cancellation_ends_a_loop_that_swallows_every_error(
    shared, nursery, kind, tool, sign
):
    worker = await shared.call(f"{kind}pid")
    call = await start_call(nursery, shared, f"{kind}{tool}")
    await appears(sign)
    await call.cancel()
    assert await shared.call(f"{kind}pid") == worker


@each_loop
async def test_threads_and_tasks_share_named_jobs_and_only_one_starts_each(
    shared, nursery, package
):
    kinds = [f"{package}.", f"{package}.plain_"]
    starts = [
        await start_call(nursery, shared, f"{kind}start_job", {"name": "cat"}) for kind in kinds * 4
    ]
    ends = sorted([await start.result() for start in starts])
    pid = ends[0][1]
    assert ends == [["CONFLICT", pid]] * 7 + [["started", pid]]

    for kind in kinds:
        reader = await start_call(nursery, shared, f"{kind}echo", {"name": "cat", "text": "a"})
        await appears("reading")
        await reader.cancel()
        Path("reading").unlink()
    for kind, line in zip(kinds, ["aab\n", "b\n"], strict=True):
        assert await shared.call(f"{kind}echo", {"name": "cat", "text": "b\n"}) == line
    assert await shared.call(f"{package}.plain_stop_job", {"name": "cat"}) == "stopped"
    assert has_ended(pid)


@each_kind
async def test_a_forked_copy_of_any_kind_is_ended_before_it_can_speak(shared, kind):
    for then in ("return", "exec"):
        child = await shared.call(f"{kind}fork", {"then": then})
        assert await shared.call(f"{kind}child_status", {"child": child}) == 1
    assert not Path("ran").exists()


# Plain functions.


async def test_more_plain_tools_run_at_once_than_any_pool_would_allow(shared):
    trio.to_thread.current_default_thread_limiter().total_tokens = 60
    places = []

    async def meet():
        places.append(await shared.call("on_trio.meet"))

    async with trio.open_nursery() as nursery:
        for _ in range(60):
            nursery.start_soon(meet)
    assert sorted(places) == list(range(60))


async def test_without_a_thread_only_that_call_fails_and_its_key_stays_free(shared, nursery):
    stuck = []
    await shared.call("on_asyncio.limit_threads", {"stack_bytes": 2**60})
    try:
        while not (stuck and stuck[-1].error):  # each takes an idle thread, until there is none
            Path("stuck").unlink(missing_ok=True)
            key = f"stuck-{len(stuck)}"
            stuck.append(await start_call(nursery, shared, "on_asyncio.stuck", key=key))
            await processes.until(lambda: Path("stuck").exists() or stuck[-1].error)
    finally:
        await shared.call("on_asyncio.limit_threads", {"stack_bytes": 0})
        Path("release").touch()
    error = await failure("TOOL_FAILED", stuck.pop().result())
    assert "could not start a thread" in error.message
    assert [await call.result() for call in stuck] == [None] * len(stuck)
    assert await shared.call("on_asyncio.stuck", key=key) is None


@each_loop
async def test_a_cancelled_call_is_not_answered_while_its_thread_runs(shared, nursery, package):
    call = await start_call(nursery, shared, f"{package}.stuck")
    await appears("stuck")
    call.scope.cancel()
    await trio.testing.wait_all_tasks_blocked()
    for kind in ("", "plain_"):
        assert await shared.call(f"{package}.{kind}add", {"a": 1, "b": 2}) == 3
    assert not call.settled.is_set()
    Path("release").touch()
    await call.cancel()
    assert Path("ended").exists()


@each_loop
async def test_a_plain_tool_may_use_its_context_in_threads_and_loops_of_its_own(
    shared, nursery, package
):
    assert await shared.call(f"{package}.own_loops") == ["inside\n"] * 2
    assert await shared.call(f"{package}.fan_out", {"script": "echo -n $0"}) == list("01234567")
    call = await start_call(nursery, shared, f"{package}.fan_out", {"script": f": >$0; {SLEEP}"})
    await appears("0")
    await call.cancel()
    assert commands() == []


async def test_a_kept_job_outlives_the_cancelled_call_that_started_it(shared, nursery):
    call = await start_call(nursery, shared, "on_trio.keep_job")
    await appears("reading")
    await call.cancel()
    error = await failure("INVALID_ARGUMENT", shared.call("on_trio.use_kept_job_on_the_loop"))
    assert "would block the event loop" in error.message
    assert await shared.call("on_trio.use_kept_job") == "still here\n"


async def test_a_cancelled_plain_tool_can_still_stop_a_named_job(shared, nursery):
    call = await start_call(nursery, shared, "on_trio.tidy")
    pid = await pid_in("held")
    await call.cancel()
    assert has_ended(pid)


async def test_a_plain_wrapper_of_an_async_function_works_or_is_explained(shared):
    assert await shared.call("on_trio.wrapped") == "awaited\n"
    error = await failure("TOOL_FAILED", shared.call("on_trio.forgets_to_await"))
    assert "Make it an `async def`, and await appears()" in error.message


async def test_hooks_and_lookups_may_be_plain_and_may_do_without_a_context(shared):
    assert await shared.call("on_trio.from_activate") == "activated\n"
    for tool, value in [("pay", "pay in False"), ("pay_plainly", "pay_plainly\n")]:
        await failure("TOOL_FAILED", shared.call(f"on_asyncio.{tool}", key=tool))
        assert await shared.call(f"on_asyncio.{tool}", key=tool) == value


# asyncio.


async def test_asyncio_code_works_as_it_is_on_the_loop_that_activate_used(shared):
    assert await shared.call("on_asyncio.ordinary_asyncio") == [42, *"abcde", "served"]


@pytest.mark.parametrize("in_job", [False, True])
async def test_an_asyncio_task_waits_for_its_processes_however_often_it_is_cancelled(
    shared, in_job
):
    assert await shared.call("on_asyncio.cancel_often", {"in_job": in_job}) == [True, True]
    assert Path("left").read_text() == "held: False"


async def test_the_timeouts_of_asyncio_and_anyio_stop_a_command_or_a_job(shared, nursery):
    call = await start_call(nursery, shared, "on_asyncio.time_out")
    await processes.until(lambda: Path("timed out").exists() or call.settled.is_set())
    assert commands() == []
    Path("release").touch()
    assert await call.result() == [True, 0]


async def test_an_exit_in_an_asyncio_task_fails_at_most_its_call(shared):
    worker = await shared.call("on_asyncio.pid")
    error = await failure("TOOL_FAILED", shared.call("on_asyncio.exit_in_task", {"wait": True}))
    assert "SystemExit: 4" in error.message
    assert await shared.call("on_asyncio.exit_in_task", {"wait": False}) == "went on"
    assert await shared.call("on_asyncio.pid") == worker


async def test_an_async_context_is_refused_in_another_thread(shared):
    await failure("INVALID_ARGUMENT", shared.call("on_asyncio.use_context_in_another_loop"))
    assert not Path("ran").exists()


async def test_a_forked_copy_runs_no_other_asyncio_task(shared):
    child = await shared.call("on_asyncio.fork_and_wait")
    assert await shared.call("on_asyncio.child_status", {"child": child}) == 1
    assert Path("steps").read_text() == "step\n"


# The wrong loop.


@pytest.mark.parametrize("tool", ["sleeps", "yields"])
@pytest.mark.parametrize(("own", "other"), [("trio", "asyncio"), ("asyncio", "trio")])
async def test_a_tool_that_needs_the_other_loop_is_told_the_lines_to_add(shared, tool, own, other):
    await shared.call(f"on_{own}.{tool}", {"on": own})
    error = await failure("TOOL_FAILED", shared.call(f"on_{own}.{tool}", {"on": other}))
    assert error.message.endswith(f'# [tool.supervisor]\n# loop = "{other}"\n# ///')


@pytest.mark.parametrize("what", ["asyncio", "trio", "any"])
async def test_a_plain_tool_that_needs_a_loop_is_told_to_be_async(shared, what):
    error = await failure("TOOL_FAILED", shared.call("on_trio.needs", {"what": what}))
    assert "Make it an `async def`" in error.message
    assert ('loop = "asyncio"' in error.message) == (what == "asyncio")
