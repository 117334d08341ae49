"""A signal handler strikes at each point of a call in turn, since the engine runs on that thread.

A trace function stands in for the handler. Each run is struck at the first point that no earlier
run was, until a run finds none. A point is any bytecode before which CPython may run a handler: the
first of a function, the first after a call, and a jump backwards.

There are over a thousand points, so `make test` takes every tenth, and `make fuzz` takes them all.
"""

import os
import textwrap

import pytest

from support import hosts, processes
from support.running import SLEEP, UNTIL_ASLEEP, sh

PRELUDE = f"""
import ctypes, dis, itertools

STRIDE = {1 if os.environ.get("FUZZ") else 10}
numbers = itertools.count()
LEAVES_ONE = {sh(f"setsid {SLEEP} & cat")}
OPTIONS = dict(input="hi", linger=0, grace=0.02)
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # adopt orphans, so that `descendants` misses none

def descendants(pid="self"):
    try:
        tasks = os.listdir(f"/proc/{{pid}}/task")
    except (FileNotFoundError, ProcessLookupError):
        return []
    lists = [f"/proc/{{pid}}/task/{{task}}/children" for task in tasks]
    children = [child for path in lists for child in read(path).split()]
    return [each for child in children for each in (child, *descendants(child))]

def read(path):
    try:
        with open(path) as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError):  # the process or the thread has ended
        return ""

def survivors():
    names = [read(f"/proc/{{pid}}/comm").strip() for pid in descendants()]
    return [name for name in names if name in ("sh", "setsid", "sleep", "cat", "true")]

def points_of(code):
    steps = list(dis.get_instructions(code))
    return {{
        step.offset
        for before, step in zip(steps, steps[1:])
        if before.opname.startswith(("CALL", "RESUME")) or "JUMP_BACKWARD" in step.opname
        if next(numbers) % STRIDE == 0
    }}

class Striker:
    def __init__(self, strike):
        self.strike, self.left, self.count = strike, {{}}, 0

    def trace(self, frame, event, _):
        code = frame.f_code
        if code not in self.left:
            is_ours = "supervisor" in frame.f_globals["__name__"]
            self.left[code] = points_of(code) if is_ours else set()
        if not self.left[code]:
            return None
        frame.f_trace_opcodes, frame.f_trace_lines = True, False
        if event == "opcode" and frame.f_lasti in self.left[code]:
            self.left[code].remove(frame.f_lasti)
            self.count, self.place = self.count + 1, (code, frame.f_lineno)
            sys.settrace(None)
            self.strike()
        return self.trace

    def arm(self):
        sys._getframe().f_trace_opcodes = True  # Python 3.12 looks for this as tracing begins
        sys.settrace(self.trace)

    def rounds(self):
        descriptors, count = os.listdir("/proc/self/fd"), -1
        while count < self.count:
            count = self.count
            yield lambda: self.count > count
            assert os.listdir("/proc/self/fd") == descriptors
            assert descendants() == []
        print(self.count * STRIDE > 100)

def throw(kind):
    raise kind
"""


def run(body):
    return hosts.run(hosts.plain_program(PRELUDE + textwrap.dedent(body))).split()


# A `TimeoutError` is an `OSError`, which the engine must not take for a system call's.
@pytest.mark.parametrize("kind", ["KeyboardInterrupt", "TimeoutError"])
def test_an_exception_at_any_point_of_a_blocking_call_is_raised_and_leaves_nothing(kind):
    body = f"""
        striker = Striker(lambda: throw({kind}))
        for was_struck in striker.rounds():
            with blocking.open_supervisor(max_running=1, max_waiting=0) as runner:
                striker.arm()
                try:
                    assert runner.exec(LEAVES_ONE, **OPTIONS).stdout == "hi"
                    assert runner.exec(["true"]).ok  # this one finds a keeper waiting
                    assert not was_struck(), striker.place
                except {kind}:
                    assert survivors() == []
                sys.settrace(None)
                assert runner.exec(["true"]).ok
    """
    assert run(body) == ["True"]


def test_a_second_ctrl_c_at_any_point_of_the_clean_up_is_raised_once_all_is_gone():
    body = f"""
        def first(*_):
            striker.arm()
            raise KeyboardInterrupt

        signal.signal(signal.SIGUSR1, first)
        striker = Striker(lambda: throw(KeyboardInterrupt))
        argv = ["sh", "-c", f"setsid {SLEEP} & kill -USR1 {{os.getpid()}}; wait"]
        with blocking.open_supervisor(max_running=1, max_waiting=0) as runner:
            count = -1
            while count < striker.count:
                count = striker.count
                try:
                    runner.exec(argv, grace=0.1)
                except KeyboardInterrupt:
                    sys.settrace(None)
                assert survivors() == [] and runner.exec(["true"]).ok
        print(count * STRIDE > 50)
    """
    assert run(body) == ["True"]


def test_a_signal_handler_can_close_the_supervisor_at_any_point_of_a_call():
    body = """
        def close():
            runner.close()
            assert survivors() == []
            open("closed", "w").close()

        argv = ["sh", "-c", "test -e closed && : >late; " + LEAVES_ONE[-1]]
        striker = Striker(close)
        for was_struck in striker.rounds():
            with blocking.open_supervisor() as runner:
                striker.arm()
                try:
                    for _ in range(2):
                        assert runner.exec(argv, **OPTIONS).stdout == "hi"
                except SupervisorError as error:
                    assert was_struck() and error.code == "EXEC_DISPOSED", error
                sys.settrace(None)
                assert survivors() == [] and not os.path.exists("late")
            if was_struck():
                os.remove("closed")
    """
    assert run(body) == ["True"]


def test_a_signal_handler_can_close_the_supervisor_at_any_point_of_a_jobs_start():
    body = """
        striker = Striker(lambda: runner.close())
        count = -1
        while count < striker.count:
            count = striker.count
            with blocking.open_supervisor() as runner:
                striker.arm()
                try:
                    with runner.start(["cat"]):
                        sys.settrace(None)
                except SupervisorError as error:
                    assert striker.count > count and error.code == "EXEC_DISPOSED", error
                sys.settrace(None)
                assert survivors() == []
        print(count * STRIDE > 10)
    """
    assert run(body) == ["True"]


def test_ctrl_c_at_any_point_of_an_asyncio_call_is_raised_and_leaves_nothing():
    body = """
        async def main():
            async with aio.open_supervisor() as runner:
                striker.arm()
                try:
                    await runner.exec(LEAVES_ONE, **OPTIONS)
                finally:
                    sys.settrace(None)
                    assert survivors() == []

        warnings.filterwarnings("ignore", "coroutine .* was never awaited")
        striker = Striker(lambda: throw(KeyboardInterrupt))
        for was_struck in striker.rounds():
            try:
                asyncio.run(main())
                assert not was_struck(), striker.place
            except KeyboardInterrupt:
                pass
    """
    assert run(body) == ["True"]


def test_ctrl_c_at_any_point_of_a_jobs_method_or_a_daemons_command_harms_neither():
    body = f"""
        warnings.filterwarnings("ignore", "coroutine .* was never awaited")
        striker = Striker(lambda: throw(KeyboardInterrupt))
        with blocking.open_supervisor(max_running=1, max_waiting=0) as runner:
            runner.exec({sh(f"setsid {SLEEP} & {UNTIL_ASLEEP}")}, daemons="keep", linger=0)
            with runner.start(["cat"]) as job:
                count = -1
                while count < striker.count:
                    count = striker.count
                    striker.arm()
                    try:
                        job.poll()
                        runner.exec(["true"], daemons="keep")
                    except KeyboardInterrupt:
                        assert sorted(survivors()) == ["cat", "sleep"]
                    sys.settrace(None)
                job.write("alive\\n")
                print(count * STRIDE > 50, job.readline())
    """
    assert run(body) == ["True", "alive"]
    assert processes.alive() == []
