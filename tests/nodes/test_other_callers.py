"""The fleet for blocking and for asyncio callers."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import trio

from supervisor._fleet import open_ray_nodes
from supervisor.errors import SupervisorError
from supervisor.fleet import _threaded, aio, blocking
from support import processes
from support.local_fleet import PATIENT_LEASE, in_place_of_ray
from support.running import SLEEP, has_ended, sh

# It survives the stop signal, and says when that has come.
STUBBORN = sh("trap ': >stopping' TERM; echo $$ >pid; while :; do sleep 0.05; done")
LOCAL = ("local", PATIENT_LEASE)


@pytest.fixture(autouse=True)
def opened(monkeypatch):
    """The fleets behind those that the test opens."""
    fleets = []
    monkeypatch.setattr(_threaded, "open_ray_nodes", in_place_of_ray("n1", on_open=fleets.append))
    yield fleets
    assert [thread for thread in threading.enumerate() if thread.name == "fleet"] == []


def running_pid():
    return int(processes.block_until(lambda: Path("pid").exists() and Path("pid").read_text()))


@contextlib.contextmanager
def raises(code):
    with pytest.raises(SupervisorError) as caught:
        yield caught
    assert caught.value.code == code


@contextlib.contextmanager
def ctrl_c_after(*files):
    def press():
        for name in files:
            processes.block_until(lambda name=name: Path(name).exists())
            if name == "pid":
                running_pid()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with ThreadPoolExecutor() as pool, pytest.raises(KeyboardInterrupt):
        pool.submit(press)
        yield
    signal.signal(signal.SIGINT, before)


def test_threads_share_a_blocking_fleet_which_refuses_them_once_it_is_closed():
    with blocking.open_fleet(*LOCAL, max_running=2) as fleet, ThreadPoolExecutor(8) as pool:
        assert [node.name for node in fleet.nodes()] == ["n1"]
        results = pool.map(lambda number: fleet.exec(["echo", str(number)]), range(24))
        assert [int(result.stdout) for result in results] == list(range(24))
        with raises("EXEC_FAILED") as caught:
            fleet.exec(["false"], check=True)
        assert caught.value.result.node == "n1"
        with raises("NOT_FOUND"):
            fleet.exec(["true"], node="n2")
    with raises("EXEC_DISPOSED"):
        fleet.exec(["true"])


def test_the_fleet_follows_its_nodes_while_its_caller_blocks_the_event_loop(opened):
    async def main():
        async with aio.open_fleet(*LOCAL) as fleet:
            opened[0].cluster.join("n2")
            processes.block_until(lambda: [node.state for node in fleet.nodes()] == ["ready"] * 2)

    asyncio.run(main())


def test_closing_stops_the_command_of_another_thread():
    with ThreadPoolExecutor() as pool:
        with blocking.open_fleet(*LOCAL) as fleet:
            running = pool.submit(fleet.exec, STUBBORN, grace=0.3)
            pid = running_pid()
        assert has_ended(pid)
        with raises("EXEC_DISPOSED"):
            running.result()


@pytest.mark.parametrize(("presses", "grace"), [(["pid"], 0.5), (["pid", "stopping"], 600)])
def test_ctrl_c_is_raised_once_the_tree_is_gone_and_a_second_ends_the_grace(presses, grace):
    with blocking.open_fleet(*LOCAL) as fleet:
        with ctrl_c_after(*presses):
            fleet.exec(STUBBORN, grace=grace)
        assert has_ended(running_pid())
        assert fleet.exec(["true"]).ok


def test_ctrl_c_while_a_fleet_closes_ends_the_grace():
    with ThreadPoolExecutor() as pool:
        with ctrl_c_after("stopping"), blocking.open_fleet(*LOCAL) as fleet:
            pool.submit(fleet.exec, STUBBORN, grace=600)
            pid = running_pid()
        assert has_ended(pid)


def test_ctrl_c_while_a_fleet_opens_leaves_no_thread(monkeypatch):
    @contextlib.asynccontextmanager
    async def never_joins(*_):
        Path("joining").touch()
        yield await trio.sleep_forever()

    monkeypatch.setattr(_threaded, "open_ray_nodes", never_joins)
    with ctrl_c_after("joining"), blocking.open_fleet(*LOCAL):
        pass


def test_an_error_in_opening_reaches_the_caller(monkeypatch):
    async def main():
        async with aio.open_fleet("no address"):
            pass

    # It refuses this address before it looks for Ray.
    monkeypatch.setattr(_threaded, "open_ray_nodes", open_ray_nodes)
    with raises("INVALID_ARGUMENT"), blocking.open_fleet("no address"):
        pass
    with raises("INVALID_ARGUMENT"):
        asyncio.run(main())


FORKS = """
import os, sys, warnings
from supervisor.errors import ExecError
from supervisor.fleet import _threaded, blocking
from support.local_fleet import in_place_of_ray

warnings.simplefilter("ignore")
_threaded.open_ray_nodes = in_place_of_ray("n1")
with blocking.open_fleet("local", 120) as fleet:
    if not os.fork():
        try:
            fleet.exec(["true"])
        except ExecError as error:
            print(error.code, "fork" in error.message, flush=True)
        sys.exit()  # through the end of the block
    print(os.wait()[1], fleet.exec(["true"]).ok)
"""


def test_a_forked_child_is_refused_and_leaves_the_fleet_to_its_parent():
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    output = subprocess.check_output([sys.executable, "-c", FORKS], env=env, text=True)
    assert output == "EXEC_DISPOSED True\n0 True\n"


def test_tasks_share_an_asyncio_fleet_which_refuses_them_once_it_is_closed():
    async def main():
        async with aio.open_fleet(*LOCAL, max_running=2) as fleet:
            results = await asyncio.gather(*(fleet.exec(["echo", str(n)]) for n in range(24)))
        assert [int(result.stdout) for result in results] == list(range(24))
        with raises("EXEC_DISPOSED"):
            await fleet.exec(["true"])

    asyncio.run(main())


def test_repeated_cancellation_and_wait_for_return_once_the_tree_is_gone():
    async def cancel_again_and_again(task):
        while task.cancel():
            await asyncio.sleep(0.01)
        assert task.cancelled()

    async def time_out(task):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(task, 0.001)

    async def main():
        async with aio.open_fleet(*LOCAL) as fleet:
            for stop in (cancel_again_and_again, time_out):
                task = asyncio.create_task(fleet.exec(STUBBORN, grace=0.3))
                pid = await asyncio.to_thread(running_pid)
                await stop(task)
                assert has_ended(pid)
                Path("pid").unlink()

    asyncio.run(main())


def test_the_end_of_asyncio_run_waits_for_a_forgotten_task_and_its_fleet():
    async def forgotten():
        async with aio.open_fleet(*LOCAL) as fleet:
            await fleet.exec(STUBBORN, grace=0.3)

    async def main():
        return asyncio.create_task(forgotten()), await asyncio.to_thread(running_pid)

    task, pid = asyncio.run(main())
    assert task.cancelled()
    assert has_ended(pid)


def test_a_loss_takes_the_place_of_an_asyncio_cancellation(opened):
    async def attempt(lease):
        async with aio.open_fleet("local", lease) as fleet:
            task = asyncio.create_task(fleet.exec(sh(f"echo $$ >pid; exec {SLEEP}")))
            while not (Path("pid").exists() or task.done()):
                await asyncio.sleep(0.01)
            opened[-1].cluster.cut("n1")
            task.cancel()
            with pytest.raises(SupervisorError) as caught:
                await task
            assert processes.named("sleep") == []
            return caught.value.code

    # If the short lease runs out by accident, the command is lost all the same, or never starts.
    assert any(asyncio.run(attempt(lease)) == "NODE_LOST" for lease in (3, 9, 18))
