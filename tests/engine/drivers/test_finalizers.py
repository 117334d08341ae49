"""Finalizers and signal handlers, which may call the library from any point of any thread."""

import textwrap

from support import hosts, processes
from support.running import SLEEP, sh

PRELUDE = f"""
from supervisor._engine.drivers.engine_job import EngineJob

gc.disable()
READY = {sh(f"echo ready; exec {SLEEP}")}

async def collect(_job):
    gc.collect()

def collect_on_the_thread_of(job):
    EngineJob.collect = collect
    job._run(job._job._link.ask("collect"))

def collect_on_the_engines_thread(runner):
    with runner.start(["cat"]) as job:
        collect_on_the_thread_of(job)

def abandon(thing):
    cycle = [thing]
    cycle.append(cycle)

class Finalized:
    def __init__(self, function):
        self.function = function

    def __del__(self):
        try:
            print(self.function())
        except SupervisorError as error:
            print(error.code)

def lines(runner):
    with runner.start(READY) as job:
        yield from job

def begun(generator):
    next(generator)
    return generator
"""


def run(body):
    return hosts.run(hosts.plain_program(PRELUDE + textwrap.dedent(body))).split()


def test_a_job_or_supervisor_that_is_collected_on_the_engines_thread_ends():
    body = """
        def lines_of_its_own():
            with blocking.open_supervisor() as own:
                yield from lines(own)

        with blocking.open_supervisor() as runner:
            abandon([begun(lines(runner)), begun(lines_of_its_own())])
            print(len(processes.survivors()))
            collect_on_the_engines_thread(runner)
            processes.block_until(lambda: not processes.alive())
            print(processes.survivors(), runner.exec(["true"]).ok)
    """
    assert run(body) == ["2", "[]", "True"]


def test_a_job_that_is_collected_on_its_own_thread_ends():
    body = """
        def inside_its_block():
            with runner.start(READY) as job:
                yield job

        signal.alarm(20)
        with blocking.open_supervisor() as runner:
            job = next(block := inside_its_block())
            abandon(block)
            del block
            collect_on_the_thread_of(job)
            print(job.wait().ended, processes.survivors())
    """
    assert run(body) == ["stopped", "[]"]


def test_a_finalizer_on_the_engines_thread_can_run_commands_and_stop_a_job():
    body = """
        def own_job():
            with runner.start(["echo", "job"]) as own:
                return own.read()

        with blocking.open_supervisor() as runner, runner.start(READY) as job:
            for use in (
                lambda: blocking.run(["echo", "shared"]).stdout,
                lambda: runner.exec(["echo", "open"]).stdout,
                lambda: asyncio.run(aio.run(["echo", "asyncio"])).stdout,
                own_job,
                job.wait,
                job.stop,
            ):
                abandon(Finalized(use))
                collect_on_the_thread_of(job)
            print(job.wait().ended)
    """
    assert run(body) == ["shared", "open", "asyncio", "job", *["UNAVAILABLE"] * 2, "stopped"]
    assert processes.alive() == []


def test_the_commands_of_an_abandoned_asyncio_task_end():
    body = """
        inside = []

        async def in_a_block():
            async with aio.open_supervisor() as runner, runner.start(READY):
                inside.append(True)
                await asyncio.Event().wait()

        async def both_run():
            while not inside or len(processes.named("sleep")) < 2:
                await asyncio.sleep(0.01)

        loop = asyncio.new_event_loop()
        loop.set_exception_handler(lambda *_: None)  # it tells of each task that is destroyed
        tasks = [loop.create_task(in_a_block()), loop.create_task(aio.run(READY))]
        loop.run_until_complete(both_run())
        loop.close()
        del tasks
        with blocking.open_supervisor() as runner:
            collect_on_the_engines_thread(runner)
        processes.block_until(lambda: not processes.survivors())
        print("gone")
    """
    assert run(body) == ["gone"]


def test_a_finalizer_at_the_interpreters_exit_does_not_wait_for_a_thread_that_has_stopped():
    body = """
        def forever():
            with blocking.open_supervisor() as runner:
                yield from lines(runner)

        unfinished = begun(forever())
        late = Finalized(lambda: blocking.run(["true"]))
    """
    assert run(body) == ["EXEC_DISPOSED"]
    processes.block_until(lambda: not processes.alive())


def test_a_signal_handler_can_run_a_command_between_any_two_lines_of_a_call():
    body = """
        results, seen = [], set()

        def handler(*_):
            results.append(blocking.run(["true"]).ok and (not runner or runner.exec(["true"]).ok))

        def interrupt_each_line(frame, event, _):
            name = os.path.basename(frame.f_code.co_filename)
            place = name, frame.f_lineno
            if "/_engine/" in frame.f_code.co_filename and place not in seen:
                seen.add(place)
                signal.raise_signal(signal.SIGUSR1)
            return interrupt_each_line

        signal.signal(signal.SIGUSR1, handler)
        runner = None
        sys.settrace(interrupt_each_line)
        with blocking.open_supervisor(max_running=1) as runner:
            results += [runner.exec(["true"]).ok, blocking.run(["true"]).ok]
            runner = None
        sys.settrace(None)
        print(all(results), len(results) == len(seen) + 2 > 20)
    """
    assert run(body) == ["True", "True"]


def test_a_finalizer_can_run_on_a_thread_that_the_engine_is_starting():
    body = """
        from supervisor._engine.drivers.command_thread import CommandThread

        with blocking.open_supervisor() as runner:
            abandon(begun(lines(runner)))
            run = CommandThread._run
            CommandThread._run = lambda thread: (gc.collect(), run(thread))
            with runner.start(READY) as job:
                print(job.listening_ports())
            processes.block_until(lambda: not processes.survivors())
    """
    assert run(body) == ["[]"]


def test_a_coroutine_that_is_closed_while_its_loop_stands_still_stops_its_command():
    body = """
        loop = asyncio.new_event_loop()
        loop.set_exception_handler(lambda *_: None)
        task = loop.create_task(aio.run(READY))
        while not processes.named("sleep"):
            loop.run_until_complete(asyncio.sleep(0.01))
        task.get_coro().close()
        processes.block_until(lambda: not processes.survivors())
        loop.close()
        print(processes.alive())
    """
    assert run(body) == ["[]"]


def test_a_signal_handler_does_not_wait_for_the_slot_of_the_call_that_it_interrupts():
    body = """
        with blocking.open_supervisor(max_running=1) as runner:
            signal.signal(signal.SIGUSR1, lambda *_: runner.exec(["sh", "-c", "echo go >fifo"]))
            os.mkfifo("fifo")
            print(runner.exec(["sh", "-c", f"kill -USR1 {os.getpid()}; cat fifo"]).stdout)
    """
    assert run(body) == ["go"]
