"""The blocking and asyncio forms."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from supervisor.errors import ExecError, SupervisorError
from supervisor.exec import aio, blocking
from support import hosts, processes
from support.hosts import plain_program as program
from support.running import SLEEP, UNTIL_ASLEEP, sh

TREE = sh(f"setsid {SLEEP} & {UNTIL_ASLEEP}; echo ready; : >ready; wait")
UNMOVED = sh(f"trap '' TERM; {SLEEP} & trap ': >asked' TERM; : >ready; wait; wait; : >outlived")


def wait_for(name):
    processes.block_until(Path(name).exists)


def code_of(function, *arguments, **options):
    with pytest.raises(SupervisorError) as caught:
        function(*arguments, **options)
    return caught.value.code


def test_the_blocking_supervisor_runs_commands_and_jobs():
    with blocking.open_supervisor() as runner:
        assert runner.exec(["cat"], input="hi", text=False).stdout == b"hi"
        assert code_of(runner.exec, ["false"], check=True) == "EXEC_FAILED"
        assert code_of(runner.exec, "ls -l") == "INVALID_ARGUMENT"
        with runner.start(["cat"]) as job:
            job.write("a\nb\nc\nd\n")
            assert (job.wait_for_line("b"), job.readline()) == ("b\n", "c\n")
            assert (job.poll(), job.listening_ports(), job.dropped) == (None, [], 0)
            job.close_stdin()
            assert (list(job), job.read(), job.wait().ok) == (["d\n"], "", True)
            assert code_of(job.wait_for_port) == "EXEC_FAILED"
        with runner.start(TREE) as job:
            assert job.read_from(wait=None).data == "ready\n"
            job.signal("SIGSTOP")
        assert processes.survivors() == []
        assert job.stop().ended == "stopped"
    assert processes.alive() == []
    assert code_of(runner.exec, ["true"]) == "EXEC_DISPOSED"


def test_threads_and_event_loops_each_get_their_own_answer():
    async def from_a_loop(runner, word):
        return await runner.exec(["echo", word])

    async def main():
        async with aio.open_supervisor(max_running=3) as shared:
            with blocking.open_supervisor(max_running=3) as runner, ThreadPoolExecutor(16) as pool:
                plain = pool.map(lambda word: runner.exec(["echo", word]), words)
                looped = pool.map(lambda word: asyncio.run(from_a_loop(shared, word)), words)
                return [result.stdout.strip() for result in (*plain, *looped)]

    words = [str(number) for number in range(40)]
    assert asyncio.run(main()) == words * 2
    assert processes.alive() == []


def test_closing_answers_a_thread_that_waits():
    with ThreadPoolExecutor(1) as pool:
        with blocking.open_supervisor() as runner:
            waiting = pool.submit(code_of, runner.exec, TREE)
            wait_for("ready")
        assert processes.alive() == []
        assert waiting.result() == "EXEC_DISPOSED"


@pytest.mark.parametrize("as_job", [False, True])
def test_cancelling_a_task_again_and_again_still_cleans_up_first(as_job):
    async def work(runner):
        try:
            if not as_job:
                await runner.exec(UNMOVED, grace=0.1)
            async with runner.start(UNMOVED, grace=0.1) as job:
                await job.wait()
        finally:
            seen.append(processes.survivors())

    async def main():
        async with aio.open_supervisor() as runner:
            task = asyncio.create_task(work(runner))
            await asyncio.to_thread(wait_for, "ready")
            while task.cancel():
                await asyncio.wait([task], timeout=0.01)
            assert task.cancelled()
            assert (await runner.exec(["true"])).ok

    seen = []
    asyncio.run(main())
    assert seen == [[]]


def test_a_job_that_starts_as_its_task_is_cancelled_is_stopped():
    async def work(runner):
        async with runner.start(TREE):
            raise AssertionError("the cancellation came first")

    async def main():
        async with aio.open_supervisor() as runner:
            task = asyncio.create_task(work(runner))
            await asyncio.sleep(0)
            wait_for("ready")  # it blocks the loop, so the task cannot hear of its job
            task.cancel()
            await asyncio.wait([task])
            assert (task.cancelled(), processes.survivors()) == (True, [])

    asyncio.run(main())


def test_an_asyncio_job_runs_and_raises_its_errors():
    async def main():
        async with (
            aio.open_supervisor() as runner,
            runner.start(sh("cat; exit 2"), check=True) as job,
        ):
            await job.write("a\nb\n")
            await job.close_stdin()
            assert [line async for line in job] == ["a\n", "b\n"]
            await job.wait()

    with pytest.raises(ExecError, match="EXEC_FAILED"):
        asyncio.run(main())
    assert processes.alive() == []


CTRL_C = {
    "blocking": (f"blocking.run({TREE})", ["ready"]),
    "asyncio": (f"asyncio.run(aio.run({TREE}))", ["ready"]),
    "twice": (f"blocking.run({UNMOVED}, grace=1000)", ["ready", "asked"]),
}


@pytest.mark.parametrize("form", CTRL_C)
def test_ctrl_c_is_raised_once_all_processes_are_gone_and_a_second_ends_the_grace(form):
    call, moments = CTRL_C[form]
    body = f"""
        try:
            {call}
        except KeyboardInterrupt:
            print(processes.survivors(), os.path.exists("outlived"), blocking.run(["true"]).ok)
    """
    with hosts.started(program(body)) as host:
        for moment in moments:
            wait_for(moment)
            host.send_signal(signal.SIGINT)
        assert hosts.finish(host) == "[] False True\n"
    assert processes.alive() == []


def test_a_forked_child_runs_its_own_commands_and_leaves_its_parents_alone():
    body = f"""
        warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
        blocking.run({sh(f"setsid {SLEEP} & {UNTIL_ASLEEP}")}, daemons="keep", linger=0)
        ended = os.pipe()
        with blocking.open_supervisor() as runner, runner.start(["cat"]) as job:
            if os.fork() == 0:
                signal.alarm(55)
                print(runner.exec(["true"]).ok, asyncio.run(aio.run(["true"])).ok)
                try:
                    job.stop()
                except SupervisorError as error:
                    print(error.code, flush=True)
                sys.exit()  # through both blocks, and the handlers of the exit
            assert os.wait()[1] == 0
            if os.fork() == 0:
                signal.alarm(55)
                os.read(ended[0], 1)
                os._exit(0)
            job.write("still here")
            job.close_stdin()  # although a copy of this process is alive
            print(job.read(), job.wait().ok, len(processes.named("sleep")))
            os.write(ended[1], b"x")
            assert os.wait()[1] == 0
    """
    assert hosts.run(program(body)) == "True True\nEXEC_DISPOSED\nstill here True 1\n"
    assert processes.alive() == []  # the exit closed the shared supervisor, with its daemon


def test_opening_with_too_few_descriptors_is_an_error_and_not_a_hang():
    body = """
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        for limit in (3, 4, limits[0]):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limits[1]))
            try:
                with blocking.open_supervisor() as runner:
                    print("open", runner.exec(["true"]).ok)
            except SupervisorError as error:
                print(error.code)
    """
    assert hosts.run(program(body)) == "EXEC_SPAWN\nEXEC_SPAWN\nopen True\n"


def test_output_is_freed_with_its_result_and_waits_for_no_collector():
    body = """
        import gc, tracemalloc

        gc.disable()
        blocking.run(["true"])
        tracemalloc.start()
        for _ in range(10):
            blocking.run(["head", "-c", "1000000", "/dev/zero"])
        blocking.run(["true"])
        print(tracemalloc.get_traced_memory()[0] < 1000000)
    """
    assert hosts.run(program(body)) == "True\n"


def test_a_crash_of_a_jobs_thread_ends_the_job_with_an_error_and_not_a_hang():
    body = f"""
        from supervisor._engine.model.unread import UnreadOutput

        sys.unraisablehook = lambda _: None
        UnreadOutput.add = lambda *_: 1 / 0
        with blocking.open_supervisor() as runner:
            try:
                with runner.start({TREE}) as job:
                    job.wait()
            except SupervisorError as error:
                print(error.code, processes.alive(), runner.exec(["true"]).ok)
    """
    assert hosts.run(program(body)) == "EXEC_DISPOSED [] True\n"


def test_the_released_class_names_are_aliases_of_the_blocking_and_asyncio_classes():
    assert blocking.Job is blocking.BlockingJob
    assert blocking.Supervisor is blocking.BlockingSupervisor
    assert aio.Supervisor is aio.AsyncioSupervisor
