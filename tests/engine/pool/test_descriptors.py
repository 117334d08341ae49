"""No descriptor leaks, and running out of them is an error that passes."""

import os
import signal

from supervisor.exec import open_supervisor
from support import hosts, processes
from support.running import LONG, SLEEP, appears, descriptors, failure, sh, start_in


async def test_200_timeouts_leak_no_descriptor_in_the_host_keeper_or_warden(runner):
    def counts():
        others = {p.pid: len(os.listdir(f"/proc/{p.pid}/fd")) for p in processes.alive()}
        return len(descriptors()), others

    await runner.exec(["true"])
    host, others = counts()
    for _ in range(200):
        await failure("EXEC_TIMEOUT", runner.exec(["sleep", str(LONG)], timeout=0.001, input="x"))
    assert counts()[0] == host
    # A keeper closes the last command's pipes just after its report.
    await processes.until(lambda: all(n <= others[pid] for pid, n in counts()[1].items()))


async def test_no_way_to_end_leaks_a_descriptor(nursery):
    before = descriptors()
    async with open_supervisor() as runner:
        big = {"input": bytes(1 << 20), "env": {"BIG": "x" * 100_000}}
        await runner.exec(["true"], **big)
        await failure("EXEC_SPAWN", runner.exec(["no-such-program"], **big))
        await failure("EXEC_OUTPUT_LIMIT", runner.exec(["cat"], max_bytes=1, **big))
        await failure("EXEC_KEEPER_LOST", runner.exec(sh("kill -9 $PPID"), **big))
        for name in ("cancelled", "orphaned", "disposed"):
            pending = await start_in(nursery, runner, sh(f": >{name}; exec {SLEEP}"), **big)
            await appears(name)
            if name == "cancelled":
                await pending.cancel()
            elif name == "orphaned":
                (warden,) = [p for p in processes.alive() if p.parent == os.getpid()]
                os.kill(warden.pid, signal.SIGKILL)
                await failure("EXEC_KEEPER_LOST", pending.result())
    assert descriptors() == before


SQUEEZE = """
    import contextlib
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))

    @contextlib.contextmanager
    def only_free(count):
        taken = []
        with contextlib.suppress(OSError):
            while True:
                taken.append(os.dup(0))
        for _ in range(count):
            os.close(taken.pop())
        try:
            yield
        finally:
            for fd in taken:
                os.close(fd)

    async def attempt(runner, **options):
        try:
            return (await runner.exec(["cat"], input="ok", **options)).stdout
        except SupervisorError as error:
            return error.code
"""


def test_opening_with_too_few_descriptors_fails_cleanly_at_every_step():
    body = """
        before = descriptors()
        for free in range(16):
            with only_free(free):
                try:
                    async with open_supervisor() as other:
                        print(await attempt(other))
                except SupervisorError as error:
                    print(error.code)
            assert descriptors() == before, free
            assert processes.alive() == []
    """
    answers = hosts.run(hosts.program(body, SQUEEZE)).split()
    assert (answers[0], answers[-1], set(answers)) == ("EXEC_SPAWN", "ok", {"EXEC_SPAWN", "ok"})


def test_a_supervisor_that_ran_out_of_descriptors_recovers():
    body = """
        for options in ({}, {"env": {"BIG": "x" * 100_000}}, {"cwd": "/" + "x" * 100_000}):
            for free in range(6):
                assert await attempt(runner) == "ok"
                with only_free(free):
                    print(await attempt(runner, **options))
    """
    assert set(hosts.run(hosts.program(body, SQUEEZE)).split()) == {"EXEC_SPAWN", "ok"}


def test_a_report_arrives_although_no_descriptor_is_free():
    body = """
        async def run(argv, task_status):
            task_status.started()
            try:
                print((await runner.exec(argv)).stdout.strip())
            except SupervisorError as error:
                print(error.details["errno"])

        for argv in (["echo", "ok"], ["/" + "x" * 100_000]):
            await runner.exec(["true"])
            with contextlib.ExitStack() as stack:
                async with trio.open_nursery() as nursery:
                    await nursery.start(run, argv)
                    stack.enter_context(only_free(0))
    """
    assert hosts.run(hosts.program(body, SQUEEZE)).split() == ["ok", "ENAMETOOLONG"]


def test_more_commands_than_descriptors_are_each_answered():
    body = """
        async def one():
            print(await attempt(runner))

        with only_free(30):
            async with trio.open_nursery() as nursery:
                for _ in range(60):
                    nursery.start_soon(one)
        assert await attempt(runner) == "ok"
    """
    answers = hosts.run(hosts.program(body, SQUEEZE)).split()
    assert len(answers) == 60
    assert {"ok"} <= set(answers) <= {"ok", "EXEC_SPAWN"}
