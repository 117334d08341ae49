"""Threads and event loops that share one supervisor, each of them driving an engine of its own."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from supervisor.errors import ExecError
from supervisor.exec import aio, blocking
from support import hosts, processes
from support.running import SLEEP, descriptors, sh

ASLEEP = sh(f": >ready; exec {SLEEP}")


def until_waiting(runner, count):
    slots = runner._driver.engines().command_slots
    processes.block_until(lambda: len(slots._waiting) == count)


def run_until(loop, name):
    while not os.path.exists(name):
        loop.run_until_complete(asyncio.sleep(0.01))


@pytest.mark.parametrize("form", ["blocking.run(['true'])", "asyncio.run(aio.run(['true']))"])
def test_a_command_needs_no_thread_and_not_even_a_job_needs_trio(form):
    source = f"""
        import asyncio, os, sys
        from supervisor.exec import aio, blocking

        print({form}.ok, len(os.listdir("/proc/self/task")))
        with blocking.open_supervisor() as runner, runner.start(["true"]) as job:
            print(job.wait().ok, "trio" in sys.modules)
    """
    assert hosts.run(source).split() == ["True", "1", "True", "False"]


def test_threads_wait_for_a_slot_in_order_and_one_too_many_is_refused(gate):
    with blocking.open_supervisor(1, max_waiting=5) as runner, ThreadPoolExecutor(6) as pool:
        calls = [pool.submit(runner.exec, sh(f": >ready; {gate.wait}; echo first >>log"))]
        processes.block_until(Path("ready").exists)
        for number in range(5):
            calls.append(pool.submit(runner.exec, sh(f"echo {number} >>log")))
            until_waiting(runner, number + 1)
        with pytest.raises(ExecError, match="BUSY"):
            runner.exec(["true"])
        Path("gate").write_text("\n")
        assert all(call.result().ok for call in calls)
        assert runner.exec(["cat", "log"]).stdout.split() == ["first", *"01234"]


def test_closing_answers_a_thread_that_waits_for_a_slot():
    with ThreadPoolExecutor(2) as pool:
        with blocking.open_supervisor(max_running=1) as runner:
            running = pool.submit(runner.exec, ASLEEP)
            processes.block_until(Path("ready").exists)
            waiting = pool.submit(runner.exec, ["touch", "ran"])
            until_waiting(runner, 1)
        assert processes.alive() == []
        assert running.exception().result.ended == "disposed"
        assert (waiting.exception().code, os.path.exists("ran")) == ("EXEC_DISPOSED", False)


def test_one_job_too_many_is_refused_until_another_has_ended():
    with blocking.open_supervisor(max_jobs=1) as runner, runner.start(["cat"]) as first:
        with pytest.raises(ExecError, match="BUSY"), runner.start(["true"]):
            pass
        first.stop()
        with runner.start(["true"]) as second:
            assert second.wait().ok


def test_a_thread_that_ends_takes_its_warden_and_descriptors_along():
    with blocking.open_supervisor() as runner:
        before, results = descriptors(), []
        thread = threading.Thread(target=lambda: results.append(runner.exec(["true"]).ok))
        thread.start()
        thread.join()
        processes.block_until(lambda: descriptors() == before)
        assert (results, processes.alive()) == ([True], [])


def test_many_threads_that_each_ran_a_command_do_not_use_up_the_descriptors():
    body = """
        from concurrent.futures import ThreadPoolExecutor

        def run_and_stay(_):
            try:
                return runner.exec(["true"]).ok
            finally:
                together.wait()

        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        together = threading.Barrier(100)
        with blocking.open_supervisor(max_running=4) as runner, ThreadPoolExecutor(100) as pool:
            print(all(pool.map(run_and_stay, range(100))), len(processes.named("exec-warden")))
    """
    assert hosts.run(hosts.plain_program(body)) == "True 6\n"


@pytest.mark.parametrize("options", [{}, {"spill": "log"}], ids=["on its loop", "on a thread"])
def test_a_closed_loop_frees_the_slots_of_its_tasks_and_stops_their_commands(options):
    body = f"""
        async def main():
            async with aio.open_supervisor(max_running=1, max_waiting=1) as runner:
                await asyncio.to_thread(leave_two_tasks, runner)
                print(processes.survivors())
                results = await asyncio.gather(runner.exec(["true"]), runner.exec(["true"]))
                print(all(result.ok for result in results), os.path.exists("ran"))

        def leave_two_tasks(runner):
            loop = asyncio.new_event_loop()
            loop.set_exception_handler(lambda *_: None)  # it tells of each task that is destroyed
            loop.create_task(runner.exec({ASLEEP}, **{options}))
            loop.create_task(runner.exec(["touch", "ran"]))
            while not os.path.exists("ready"):
                loop.run_until_complete(asyncio.sleep(0.01))
            loop.close()
            if {options}:  # the command's own thread stops it, a moment later
                processes.block_until(lambda: not runner._driver.engines().command_slots._line)

        asyncio.run(main())
    """
    assert hosts.run(hosts.plain_program(body)) == "[]\nTrue False\n"


def test_closing_stops_the_command_of_a_loop_that_stands_still():
    before = descriptors()
    loop, opening = asyncio.new_event_loop(), aio.open_supervisor()
    runner = loop.run_until_complete(opening.__aenter__())
    task = loop.create_task(runner.exec(ASLEEP))
    run_until(loop, "ready")
    asyncio.run(runner.aclose())
    assert processes.alive() == []
    with pytest.raises(ExecError, match="EXEC_DISPOSED"):
        loop.run_until_complete(task)
    loop.run_until_complete(opening.__aexit__(None, None, None))
    loop.close()
    assert descriptors() == before


def test_a_blocking_call_does_not_wait_for_slots_that_its_own_loop_holds():
    body = """
        async def main():
            tasks = [asyncio.create_task(aio.run(["true"])) for _ in range(80)]
            await asyncio.sleep(0)
            print(blocking.run(["true"]).ok, all(each.ok for each in await asyncio.gather(*tasks)))

        asyncio.run(main())
    """
    assert hosts.run(hosts.plain_program(body)) == "True True\n"


@pytest.mark.parametrize("form", ["blocking.run(['true'])", "asyncio.run(aio.run(['true']))"])
def test_a_blocked_loop_holds_up_no_other_caller_of_the_run_functions(form):
    body = f"""
        from concurrent.futures import ThreadPoolExecutor

        async def main():
            tasks = [asyncio.create_task(aio.run(["true"])) for _ in range(80)]
            await asyncio.sleep(0)
            print(ThreadPoolExecutor().submit(lambda: {form}).result(20).ok)
            print(all(each.ok for each in await asyncio.gather(*tasks)))

        asyncio.run(main())
    """
    assert hosts.run(hosts.plain_program(body)) == "True\nTrue\n"


def test_a_loop_whose_slots_an_earlier_loop_of_its_thread_holds_runs_one_command_at_a_time():
    async def take_turns():
        alone = sh("mkdir lock && sleep 0.02 && rmdir lock")
        return await asyncio.gather(*(runner.exec(alone) for _ in range(4)))

    loop, opening = asyncio.new_event_loop(), aio.open_supervisor(max_running=1)
    runner = loop.run_until_complete(opening.__aenter__())
    stale = loop.create_task(runner.exec(ASLEEP))
    run_until(loop, "ready")
    results = asyncio.run(take_turns())
    loop.run_until_complete(opening.__aexit__(None, None, None))
    with pytest.raises(ExecError, match="EXEC_DISPOSED"):
        loop.run_until_complete(stale)
    loop.close()
    assert [result.ok for result in results] == [True] * 4


@pytest.mark.parametrize(
    ("limit", "code"),
    [({"max_memory": 1}, "EXEC_MEMORY_LIMIT"), ({"idle_timeout": 0.05}, "EXEC_IDLE_TIMEOUT")],
)
def test_a_limit_holds_while_the_event_loop_is_blocked(limit, code):
    async def main():
        async with aio.open_supervisor() as runner:
            task = asyncio.create_task(runner.exec(sh(SLEEP), **limit))
            await asyncio.sleep(0)
            slots = runner._driver.engines().command_slots
            processes.block_until(lambda: not slots._line)  # the command has ended
            await task

    with pytest.raises(ExecError, match=code):
        asyncio.run(main())


def test_a_command_within_its_limits_succeeds_on_an_event_loop():
    async def main():
        async with aio.open_supervisor() as runner:
            return await runner.exec(["cat"], input="hi", max_memory=2**30, idle_timeout=50)

    result = asyncio.run(main())
    assert (result.ok, result.stdout) == (True, "hi")


def test_all_loops_together_run_a_bounded_number_of_commands_through_the_run_function():
    body = """
        from concurrent.futures import ThreadPoolExecutor

        async def crowd():
            results = await asyncio.gather(*(aio.run(["sleep", "0.1"]) for _ in range(64)))
            return all(result.ok for result in results)

        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        with ThreadPoolExecutor(5) as pool:
            print(all(pool.map(lambda _: asyncio.run(crowd()), range(5))))
    """
    assert hosts.run(hosts.plain_program(body)) == "True\n"


def test_a_thread_that_ends_frees_the_shared_slots_of_the_loop_that_it_leaves_open():
    body = """
        loops = []

        def leave_tasks():
            loops.append(loop := asyncio.new_event_loop())
            loop.set_exception_handler(lambda *_: None)  # it tells of each task that is destroyed
            for _ in range(40):
                loop.create_task(aio.run(["true"]))
            loop.stop()
            loop.run_forever()  # for one turn, in which each task joins the line

        for _ in range(2):
            thread = threading.Thread(target=leave_tasks)
            thread.start()
            thread.join()
        print(blocking.run(["true"]).ok)
        for loop in loops:
            results = loop.run_until_complete(asyncio.gather(*asyncio.all_tasks(loop)))
            print(len(results), all(result.ok for result in results))
            loop.close()
    """
    assert hosts.run(hosts.plain_program(body)) == "True\n40 True\n40 True\n"
