"""A spill file whose disk stalls."""

from support import hosts

# While `flowing` is clear, this call blocks for any file whose name ends in ".log".
STALL = """
import threading

flowing, stalled = threading.Event(), threading.Event()
real = os.{call}

def slow(file, *arguments, call=real):
    name = os.readlink(f"/proc/self/fd/{{file}}") if isinstance(file, int) else os.fsdecode(file)
    if name.endswith(".log"):
        stalled.set()
        flowing.wait(LONG)
    return call(file, *arguments)

os.{call} = slow
"""


def run(body, call):
    return hosts.run(hosts.program(body, STALL.format(call=call))).splitlines()


def test_a_stalled_spill_holds_back_only_its_command_and_ends_up_whole():
    body = """
        size = 30_000_000
        argv = ["head", "-c", str(size), "/dev/zero"]
        async with runner.start(argv, spill="a.log", tail_bytes=4) as job:
            await processes.until(stalled.is_set)
            await failure("EXEC_TIMEOUT", runner.exec(sh(SLEEP), timeout=0.2))
            print(await job.poll(), (await job.read_from()).cursor < 5_000_000)
            flowing.set()
            result = await job.wait()
        print(result.ok, os.path.getsize("a.log") == size)

        flowing.clear()
        async with trio.open_nursery() as nursery:
            short = await start_in(nursery, runner, sh("echo $$ >pid; echo hi"), spill="b.log")
            pid = await pid_in("pid")
            await processes.until(lambda: state_of(pid) is None)
            await runner.exec(["true"])
            print(short.settled.is_set())
            flowing.set()
            print((await short.result()).ok, Path("b.log").read_text().strip())
    """
    assert run(body, "write") == ["None True", "True True", "False", "True hi"]


def test_a_timeout_or_a_cancellation_bounds_the_wait_for_a_stalled_spill():
    body = """
        async with trio.open_nursery() as nursery:
            flood = await start_in(nursery, runner, sh(FLOOD), spill="a.log", timeout=0.2)
            done = await start_in(nursery, runner, ["true"], spill="b.log", timeout=0.2)
            endless = await start_in(nursery, runner, sh(": >ran"), spill="c.log", timeout=None)
            await appears("ran")
            await endless.cancel()
            for pending in (flood, done):
                error = await failure("EXEC_TIMEOUT", pending.result())
                print(error.result.spill_truncated, "stalled" in error.message)
    """
    assert run(body, "ftruncate") == ["True True", "True True"]


def test_a_spill_that_never_opens_runs_nothing():
    body = """
        from supervisor._engine.pool import file_waits

        file_waits._MIN_WAIT_SECONDS = 0.5
        async with trio.open_nursery() as nursery:
            stuck = await start_in(nursery, runner, ["touch", "ran"], spill="a.log", timeout=0.1)
            print((await runner.exec(["true"], spill="elsewhere")).ok)
            error = await failure("EXEC_SPAWN", stuck.result())
        print(error.details["errno"], os.path.exists("ran"))
    """
    assert run(body, "open") == ["True", "ETIMEDOUT False"]


def test_a_jobs_spill_file_is_emptied_by_its_start_and_holds_what_was_read():
    body = """
        async def end_the_stall():
            await processes.until(stalled.is_set)
            await trio.testing.wait_all_tasks_blocked()
            flowing.set()

        Path("a.log").write_text("old")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(end_the_stall)
            script = "read line; echo new; read line"
            async with runner.start(sh(script), spill="a.log") as job:
                print(repr(Path("a.log").read_text()))
                flowing.clear()
                stalled.clear()
                nursery.start_soon(end_the_stall)
                await job.write("\\n")
                await job.readline()
                print(repr(Path("a.log").read_text()))
    """
    patient = """
import trio.testing
from supervisor._engine.drivers import engine_job
engine_job._SPILL_LAG_SECONDS = LONG
write = os.write
os.write = lambda fd, data: slow(fd, data, call=write)
"""
    before = STALL.format(call="ftruncate") + patient
    assert hosts.run(hosts.program(body, before)).splitlines() == ["''", "'new\\n'"]
