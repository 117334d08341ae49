"""A command never has a right that the thread which asked for it has given up."""

import textwrap

import pytest

from support import hosts, rights

PRELUDE = """
import errno
from support import rights

def status(name):
    return ["sed", "-n", f"s/^{name}:\\\\t//p", "/proc/self/status"]

def in_a_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()
"""

needs_landlock = pytest.mark.skipif(not rights.has_landlock(), reason="needs Landlock")


def run(body):
    return hosts.run(hosts.plain_program(PRELUDE + textwrap.dedent(body))).split()


def test_no_new_privs_reaches_every_kind_of_command_of_that_thread_and_no_other():
    body = """
        def show():
            argv = status("NoNewPrivs")
            with runner.start(argv) as job:
                outputs = [job.read(), runner.exec(argv).stdout, blocking.run(argv).stdout]
            outputs.append(asyncio.run(aio.run(argv)).stdout)
            print("".join(outputs).replace("\\n", ""))

        with blocking.open_supervisor() as runner:
            show()
            in_a_thread(lambda: (rights.no_new_privileges(), show()))
            show()
            # One for each of two supervisors. Those of the jobs and of the other thread have left.
            processes.block_until(lambda: len(processes.named("exec-warden")) == 2)
    """
    if "NoNewPrivs:\t1" in hosts.run("print(open('/proc/self/status').read())"):
        pytest.skip("needs a process that has not set no_new_privs")
    assert run(body) == ["0000", "1111", "0000"]


def test_a_dropped_capability_and_a_secure_bit_reach_the_next_command():
    hosts.with_capabilities()
    body = """
        def can_chown():
            print(blocking.run(["chown", "1", "file"]).ok)
            os.chown("file", 0, 0)

        open("file", "w").close()
        can_chown()
        in_a_thread(lambda: (rights.stop_regaining_root(), can_chown()))
        rights.drop_from_bounding_set(rights.CAP_CHOWN)
        can_chown()
    """
    assert run(body) == ["True", "False", "False"]


def test_two_threads_with_different_seccomp_filters_each_keep_their_own():
    body = """
        def link_without(syscall):
            rights.refuse(syscall, rights.failing_with(errno.EPERM))
            print(blocking.run(["ln", "-s", "target", syscall]).ok)

        in_a_thread(lambda: link_without("mkdirat"))
        in_a_thread(lambda: link_without("symlinkat"))
    """
    assert run(body) == ["True", "False"]


def test_a_waiting_command_keeps_its_callers_rights_when_its_warden_is_replaced():
    body = """
        async def main():
            async with aio.open_supervisor(max_running=1) as runner:
                await runner.exec(["true"])
                rights.refuse("symlinkat", rights.failing_with(errno.EPERM))
                kill = "kill -9 $(cut -d' ' -f4 /proc/$PPID/stat); exec sleep 50"
                commands = runner.exec(["sh", "-c", kill]), runner.exec(["ln", "-s", "a", "b"])
                lost, waited = await asyncio.gather(*commands, return_exceptions=True)
                print(lost.code, waited.code)

        asyncio.run(main())
    """
    assert run(body) == ["EXEC_KEEPER_LOST", "1"]


@needs_landlock
def test_a_landlock_rule_reaches_the_next_command_whether_or_not_a_warden_runs():
    body = """
        def restricted(runner):
            rights.forbid_making_folders()
            print(runner.exec(["mkdir", "no"]).ok, runner.exec(["true"]).ok)

        rights.no_new_privileges()
        with blocking.open_supervisor() as runner:
            try:
                runner.exec(["true"], spill="missing/log")  # refused before a warden starts
            except SupervisorError:
                in_a_thread(lambda: restricted(runner))
        with blocking.open_supervisor() as runner:
            print(runner.exec(["mkdir", "before"]).ok)
            in_a_thread(lambda: restricted(runner))
            print(runner.exec(["mkdir", "after"]).ok)
    """
    assert run(body) == ["False", "True", "True", "False", "True", "True"]


@needs_landlock
def test_a_landlock_rule_reaches_the_next_command_under_trio():
    body = """
        print((await runner.exec(["mkdir", "before"])).ok)
        rights.forbid_making_folders()
        print((await runner.exec(["mkdir", "after"])).ok)
    """
    before = "from support import rights; rights.no_new_privileges()"
    assert hosts.run(hosts.program(body, before)) == "True\nFalse\n"


def test_a_closed_supervisor_leaves_no_thread_behind():
    body = """
        def threads():
            return len(os.listdir("/proc/self/task"))

        with blocking.open_supervisor() as runner, runner.start(["true"], spill="log") as job:
            print(job.wait().ok)
        processes.block_until(lambda: threads() == 1)
    """
    assert run(body) == ["True"]


@needs_landlock
def test_a_thread_that_landlock_forbids_to_send_signals_can_run_a_command():
    body = """
        import struct

        def without_signals():
            # Before Linux 6.12 there is no such rule, and the other one has to do.
            rules = rights.libc.syscall(444, struct.pack("3Q", 0, 0, 2), 24, 0)
            assert rules < 0 or rights.libc.syscall(446, rules, 0) == 0
            rights.forbid_making_folders()
            print(runner.exec(["mkdir", "no"]).ok, runner.exec(["true"]).ok)

        rights.no_new_privileges()
        with blocking.open_supervisor() as runner:
            try:
                runner.exec(["true"], spill="missing/log")  # refused before a warden starts
            except SupervisorError:
                in_a_thread(without_signals)
    """
    assert run(body) == ["False", "True"]


def test_a_warden_starts_keepers_only_for_its_own_commands():
    body = """
        from concurrent.futures import ThreadPoolExecutor

        def with_its_own_warden(_):
            rights.refuse("symlinkat", rights.failing_with(errno.EPERM))
            together.wait()
            return runner.exec(["true"]).ok

        together = threading.Barrier(4)
        with blocking.open_supervisor() as runner, ThreadPoolExecutor(4) as pool:
            print(all(pool.map(with_its_own_warden, range(4))))
            print(len(processes.named("exec-warden")), len(processes.named("exec-keeper")))
    """
    assert run(body) == ["True", "4", "4"]


def test_a_command_takes_the_priority_and_affinity_of_its_thread():
    body = """
        def show():
            argv = ["sh", "-c", "nice; nproc"]
            with runner.start(argv) as job:
                outputs = {"".join(job), runner.exec(argv).stdout}
            outputs.add(asyncio.run(aio.run(argv)).stdout)
            print(outputs == {f"{os.nice(0)}\\n{len(os.sched_getaffinity(0))}\\n"})

        def humbly():
            os.nice(1)
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            show()

        for name in ("OMP_NUM_THREADS", "OMP_THREAD_LIMIT"):  # nproc heeds these
            os.environ.pop(name, None)
        with blocking.open_supervisor() as runner:
            show()
            in_a_thread(humbly)
            show()
    """
    assert run(body) == ["True"] * 3
