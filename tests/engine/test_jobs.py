"""A job's life: its start, its input, its signals and every way for it to end."""

import os
import signal
from pathlib import Path

import pytest
import trio
import trio.testing

from supervisor.exec import open_supervisor
from support import hosts, processes
from support.running import FLOOD, SLEEP, UNTIL_ASLEEP, descriptors, failure, python, sh, started

TREE = sh(f"setsid {SLEEP} & {UNTIL_ASLEEP}; echo ready; wait")


async def test_a_job_answers_what_is_written_to_its_stdin(runner):
    async with runner.start(sh("echo $$; cat; echo bye >&2; exit 3")) as job:
        assert await job.readline() == f"{job.pid}\n"
        await job.write("one\n")
        assert await job.read() == "one\n"
        assert await job.poll() is None
        await job.write(b"two\nthree")
        await job.close_stdin()
        assert [line async for line in job] == ["two\n", "threebye\n"]
        result = await job.wait()
        assert (result.ended, result.code, result.stdout) == ("exited", 3, "")
        assert result.stdout_bytes == len(f"{job.pid}\none\ntwo\nthreebye\n")
        assert result == await job.poll() == await job.stop()
        assert await job.read() == ""


async def test_input_is_all_that_stdin_gets(runner):
    async with runner.start(sh(f"cat; echo end; {SLEEP}"), input="a\n", text=False) as job:
        assert (await job.readline(), await job.readline()) == (b"a\n", b"end\n")
        await failure("INVALID_ARGUMENT", job.write("more"))


async def test_a_write_that_the_job_never_takes_fails_when_it_ends(runner, nursery, gate):
    async with runner.start(sh(f"head -c 1; {gate.wait}")) as job:

        async def let_it_end():
            await job.read()
            gate.open()

        nursery.start_soon(let_it_end)
        assert (await failure("EXEC_FAILED", job.write(b"x" * 2**21))).result.code == 0
        await failure("EXEC_FAILED", job.write("late"))


async def test_a_signal_reaches_the_group_and_after_the_end_reaches_nothing(runner):
    script = f"trap 'echo heard' USR1; {SLEEP} & {UNTIL_ASLEEP}; echo ready; wait; wait; exit 7"
    async with runner.start(sh(script)) as job:
        await job.readline()
        for bad in ("SIGNOPE", 0, True, "__class__"):
            await failure("INVALID_ARGUMENT", job.signal(bad))
        await job.signal("SIGUSR1")
        assert (await job.wait()).code == 7
        assert "heard\n" in [line async for line in job]
        async with runner.start(["cat"]) as successor:  # on the same keeper
            await job.signal(signal.SIGKILL)
            await successor.close_stdin()
            assert (await successor.wait()).ok


@pytest.mark.parametrize("ending", ["leaves", "raises", "is cancelled"])
async def test_all_processes_of_a_job_are_gone_when_its_block_ends(runner, ending):
    with trio.CancelScope() as scope:
        try:
            async with runner.start(TREE) as job:
                await job.readline()
                assert len(processes.survivors()) == 2
                if ending == "raises":
                    raise KeyError
                if ending == "is cancelled":
                    scope.cancel()
                    await job.wait()
        except KeyError:
            pass
    assert processes.survivors() == []
    assert (await job.poll()).ended == "stopped"


async def test_stop_gives_the_result_and_is_no_failure(runner):
    async with runner.start(TREE, check=True) as job:
        await job.readline()
        result = await job.stop()
        assert processes.survivors() == []
        assert (result.ended, result.signal, result.ok) == ("stopped", "SIGTERM", False)
        assert [process.name for process in result.leftovers] == ["sleep"]
        assert await job.wait() == result


async def test_wait_raises_as_exec_would(runner):
    async with runner.start(["false"], check=True) as job:
        await failure("EXEC_FAILED", job.wait())
    async with runner.start(sh(SLEEP), timeout=0.01) as job:
        await failure("EXEC_TIMEOUT", job.wait())
        assert (await job.poll()).ended == "timeout"


@pytest.mark.parametrize("code", ["EXEC_DISPOSED", "EXEC_KEEPER_LOST"])
async def test_every_waiter_is_answered_when_the_job_is_taken_away(runner, code):
    async def read():
        assert await job.read() == ""

    async with runner.start(TREE) as job, trio.open_nursery() as nursery:
        await job.readline()
        nursery.start_soon(read)
        nursery.start_soon(failure, "EXEC_FAILED", job.write(b"x" * 2**21))
        nursery.start_soon(failure, "EXEC_FAILED", job.wait_for_port(timeout=None))
        await trio.testing.wait_all_tasks_blocked()
        if code == "EXEC_DISPOSED":
            await runner.aclose()
        else:
            (leader,) = [p for p in processes.survivors() if p.pid == job.pid]
            os.kill(leader.parent, signal.SIGKILL)
        await failure(code, job.wait())
        assert processes.survivors() == []


async def test_a_trap_that_prints_cleans_up_although_nobody_reads(runner):
    script = f"trap 'seq 500000; : >clean; exit' TERM; {FLOOD} & wait"
    async with runner.start(sh(script), max_bytes=10, grace=40) as job:
        await job.read()
    assert Path("clean").exists()
    rest = await job.read_from(0, max_bytes=2**30)
    assert (rest.ended, rest.dropped > 0, len(rest.data) < 2**21) == (True, True, True)


async def test_a_start_that_is_cancelled_at_any_step_leaves_nothing(runner):
    for steps in range(8):
        async with trio.open_nursery() as nursery:

            async def hold():
                async with runner.start(TREE):
                    await trio.sleep_forever()

            nursery.start_soon(hold)
            for _ in range(steps):
                await trio.lowlevel.checkpoint()
            nursery.cancel_scope.cancel()
        assert processes.survivors() == []
        assert (await runner.exec(["true"])).ok


async def test_jobs_have_a_cap_of_their_own_and_take_no_slot():
    async with open_supervisor(max_running=1, max_waiting=0, max_jobs=1) as runner:
        await failure("EXEC_SPAWN", started(runner, ["./missing"]))
        async with runner.start(["cat"]):
            await failure("BUSY", started(runner, ["true"]))
            assert (await runner.exec(["true"])).ok
        await started(runner, ["true"])
    await failure("EXEC_DISPOSED", started(runner, ["true"]))


async def test_no_option_leaks_a_descriptor():
    before = descriptors()
    async with open_supervisor() as runner:
        for options in ({}, {"pty": True}, {"spill": "log", "idle_timeout": 50, "daemons": "keep"}):
            await started(runner, TREE, **options)
            await failure("EXEC_SPAWN", started(runner, ["./missing"], **options))
            await failure("EXEC_SPAWN", started(runner, ["true"], **options | {"spill": "."}))
    # A spill file's thread closes its last descriptor just after it has reported its end.
    await processes.until(lambda: descriptors() == before)


def test_jobs_and_kept_daemons_go_when_the_host_is_killed():
    body = f"""
        await runner.exec(sh({f"setsid {SLEEP} & {UNTIL_ASLEEP}"!r}), daemons="keep", linger=0)
        async with runner.start({TREE}, pty=True) as job:
            await job.readline()
            print(len(processes.named("sleep")), flush=True)
            await job.wait()
    """
    with hosts.started(hosts.program(body)) as host:
        assert host.stdout.readline() == "2\n"
    processes.block_until(lambda: not processes.alive())


async def test_no_signal_is_lost_on_a_keeper_that_has_fallen_behind(runner):
    # Real-time signals queue, so each can be counted.
    counter = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN])
print("ready", flush=True)
print(all(signal.sigtimedwait([signal.SIGRTMIN], 30) for _ in range(600)))
"""
    async with runner.start(python(counter)) as job:
        await job.wait_for_line("ready")
        for name in processes.GUARDS:  # the host continues them at its next tick
            os.kill(processes.named(name)[0].pid, signal.SIGSTOP)
        for _ in range(600):
            await job.signal(signal.SIGRTMIN)
        assert await job.readline() == "True\n"
