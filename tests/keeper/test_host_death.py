"""The host is killed or interrupted."""

import os
import select
import signal
import threading
from pathlib import Path

import pytest

from supervisor._engine.model.options import make_spec
from supervisor._engine.model.verdict import result_or_raise
from supervisor._engine.pool.command import Command
from supervisor._engine.pool.engine import Engine
from support import hosts, processes
from support.running import LONG, SLEEP, UNTIL_ASLEEP, has_ended, sh

STUBBORN = f"trap '' TERM; setsid {SLEEP} & {UNTIL_ASLEEP}; touch ready; wait"


def wait_for(name):
    processes.block_until(Path(name).exists)


def kill_and_see_all_go(host, but=()):
    host.kill()
    host.wait()
    processes.block_until(lambda: {process.pid for process in processes.alive()} == set(but))


def test_all_processes_end_when_the_host_is_killed():
    body = f"await runner.exec(sh({STUBBORN!r}), grace=0.1)"
    with hosts.started(hosts.program(body)) as host:
        wait_for("ready")
        kill_and_see_all_go(host)


@pytest.mark.parametrize(
    "moment",
    ["len(processes.alive()) > 0", "processes.named('exec-keeper')", "processes.named('sleep')"],
    ids=["warden-starting", "keepers-starting", "commands-starting"],
)
def test_all_processes_end_when_the_host_is_killed_mid_spawn(moment):
    body = f"""
        async with trio.open_nursery() as nursery:
            for _ in range(40):
                nursery.start_soon(runner.exec, ["setsid", "-w", "sleep", "{LONG}"])
            while not ({moment}):
                await trio.lowlevel.checkpoint()
            os.kill(os.getpid(), signal.SIGKILL)
    """
    with hosts.started(hosts.program(body)) as host:
        assert host.wait() == -signal.SIGKILL
        kill_and_see_all_go(host)


FORK_A_COPY = f"""
        if (copy := os.fork()) == 0:
            time.sleep({LONG})
            os._exit(0)
"""


def test_all_processes_end_although_a_forked_copy_of_the_host_holds_its_sockets():
    body = f"""
    async with trio.open_nursery() as nursery:
        await start_in(nursery, runner, sh({STUBBORN!r}), grace=0.1)
        await appears("ready")
        await runner.exec(["true"])
        {FORK_A_COPY}
        print(copy, flush=True)
    """
    with hosts.started(hosts.program(body)) as host:
        copy = int(host.stdout.readline())
        kill_and_see_all_go(host, but=[copy])
    os.kill(copy, signal.SIGKILL)
    processes.block_until(lambda: has_ended(copy))


def test_commands_and_closing_are_not_held_up_by_a_forked_copy():
    body = f"""
        await runner.exec(["true"])
        {FORK_A_COPY}
        assert (await runner.exec(["echo"])).ok
        await runner.aclose()
        print([process.pid for process in processes.alive()] == [copy])
        os.kill(copy, signal.SIGKILL)
        os.waitpid(copy, 0)
    """
    assert hosts.run(hosts.program(body)) == "True\n"


def test_a_trap_that_prints_still_cleans_up_when_the_host_is_dead():
    script = f"{SLEEP} & trap 'seq 100000 && echo >&2 && rm lock; exit' TERM; : >lock; wait"
    with hosts.started(hosts.program(f"await runner.exec(sh({script!r}), grace=20)")) as host:
        wait_for("lock")
        processes.block_until(lambda: processes.named("sleep"))
        kill_and_see_all_go(host)
    assert not Path("lock").exists()


def test_all_processes_end_when_the_host_and_the_keeper_are_killed():
    with hosts.started(hosts.program(f"await runner.exec(sh({STUBBORN!r}), grace=45)")) as host:
        wait_for("ready")
        (keeper,) = processes.named("exec-keeper")
        host.kill()
        host.wait()
        os.kill(keeper.pid, signal.SIGKILL)
        kill_and_see_all_go(host)


def test_a_command_outlives_the_thread_that_started_it(gate):
    def poll_until(condition):
        while not condition():
            select.select([engine], [], [], 0.01)
            engine.poll()

    def launch():
        engine.submit(command)
        poll_until(Path("ready").exists)

    engine = Engine(1, None)
    command = Command(make_spec(sh(f"touch ready; {gate.wait}; echo lived"), {}), lambda: None)
    thread = threading.Thread(target=launch)
    thread.start()
    thread.join()
    processes.block_until(lambda: not Path(f"/proc/self/task/{thread.native_id}").exists())
    gate.open()
    poll_until(lambda: command.end)
    engine.close()
    poll_until(lambda: engine.closed)
    engine.release()
    assert result_or_raise(command.spec, command.end).stdout == "lived\n"


# A test run in the background of a shell inherits SIGINT as ignored.
INTERRUPTIBLE = "signal.signal(signal.SIGINT, signal.default_int_handler)"

# It shows that it was asked to end, and goes on.
UNMOVED = f"""
    (trap '' TERM; exec {SLEEP}) & {UNTIL_ASLEEP}
    trap ': >asked' TERM; : >ready; wait; wait; : >outlived
"""


def test_ctrl_c_raises_a_bare_keyboard_interrupt_once_all_processes_are_gone():
    body = f"""
        try:
            await runner.exec(sh({STUBBORN!r}), grace=0.2)
        except KeyboardInterrupt:
            print(processes.survivors(), (await runner.exec(["true"])).ok)
    """
    with hosts.started(hosts.program(body, INTERRUPTIBLE), start_new_session=True) as host:
        wait_for("ready")
        os.killpg(host.pid, signal.SIGINT)
        assert hosts.finish(host) == "[] True\n"


def test_ctrl_c_during_the_clean_up_ends_the_grace_but_not_the_wait():
    body = f"""
        try:
            await runner.exec(sh({UNMOVED!r}), grace=1000)
        except KeyboardInterrupt:
            print(processes.survivors(), flush=True)
            os._exit(0)
    """
    with hosts.started(hosts.program(body, INTERRUPTIBLE)) as host:
        for moment in ("ready", "asked"):
            wait_for(moment)
            host.send_signal(signal.SIGINT)
        assert hosts.finish(host) == "[]\n"
    processes.block_until(lambda: not processes.alive())
    assert not Path("outlived").exists()


def test_ctrl_c_while_closing_ends_the_grace_but_not_the_wait():
    body = f"""
        async with trio.open_nursery() as nursery:
            await start_in(nursery, runner, sh({UNMOVED!r}), grace=1000)
            await appears("ready")
            try:
                await runner.aclose()
            except KeyboardInterrupt:
                print(processes.alive(), flush=True)
                os._exit(0)
    """
    with hosts.started(hosts.program(body, INTERRUPTIBLE)) as host:
        wait_for("asked")
        host.send_signal(signal.SIGINT)
        assert hosts.finish(host) == "[]\n"
    assert not Path("outlived").exists()


def test_a_crash_of_the_polling_task_ends_the_host_instead_of_hanging_it():
    source = f"""
        import signal, trio
        from supervisor._engine.drivers.driver import Driver
        from supervisor._engine.model.options import make_spec

        async def main():
            driver = Driver(1, None)
            try:
                spec = make_spec({sh(f"echo; exec {SLEEP}")}, {{}})
                await driver.run(spec, sink=lambda *_: 1 / 0)
            finally:
                await driver.aclose()

        signal.alarm(30)
        trio.run(main)
    """
    with hosts.started(source) as host:
        assert "ZeroDivisionError" in host.communicate()[1]
        assert host.returncode == 1
        kill_and_see_all_go(host)
