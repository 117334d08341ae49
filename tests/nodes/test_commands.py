"""Where a command runs, how it waits, and how it is stopped."""

import os
import signal
from pathlib import Path

import trio

from support.local_fleet import local_fleet
from support.running import SLEEP, UNTIL_ASLEEP, appears, failure, has_ended, pid_in, sh

# It needs a while to go, so a caller who did not wait for it would find it alive.
SLOW_TO_STOP = sh(f"trap '' TERM; echo $$ >pid; exec {SLEEP}")


async def test_commands_take_turns_on_idle_nodes_and_say_where_they_ran():
    async with local_fleet("n1", "n2") as fleet:
        results = [await fleet.exec(["printenv", "NODE"]) for _ in range(4)]
    assert [result.stdout.strip() for result in results] == [result.node for result in results]
    assert sorted(result.node for result in results) == ["n1", "n1", "n2", "n2"]


async def test_a_command_goes_to_the_least_busy_node_unless_it_names_one(begin, gate):
    async with local_fleet("n1", "n2") as fleet:
        await begin(fleet.exec(sh(gate.wait), node="n1"))
        assert [(await fleet.exec(["true"])).node for _ in range(3)] == ["n2"] * 3
        assert (await fleet.exec(["printenv", "NODE"], node="n1")).stdout == "n1\n"


async def test_a_node_with_more_cpus_takes_more_commands(gate):
    async def run():
        ran_on.append((await fleet.exec(sh(gate.wait))).node)

    ran_on = []
    async with local_fleet("small") as fleet, trio.open_nursery() as nursery:
        fleet.cluster.join("large", cpus=3)
        await fleet.until(large="ready")
        for _ in range(4):
            nursery.start_soon(run)
        await trio.testing.wait_all_tasks_blocked()
        gate.open(4)
    assert sorted(ran_on) == ["large", "large", "large", "small"]


async def test_an_unknown_node_is_refused_with_a_suggestion():
    async with local_fleet("north") as fleet:
        error = await failure("NOT_FOUND", fleet.exec(["touch", "ran"], node="nort"))
        await failure("INVALID_ARGUMENT", fleet.exec(["touch", "ran"], node=1))
    assert "north" in error.message
    assert not Path("ran").exists()


async def test_commands_wait_in_order_and_one_too_many_is_refused(begin, gate):
    async with local_fleet("n1", max_running=1, max_waiting=3) as fleet:
        await begin(fleet.exec(sh(gate.wait)))
        for word, node in [("a", None), ("b", "n1"), ("c", None)]:
            argv = sh(f"echo {word} >>order")
            last = await begin(fleet.exec(argv, node=node))
        refused = await begin(fleet.exec(sh("echo refused >>order")))
        assert refused.settled.is_set()
        await failure("BUSY", refused.result())
        gate.open()
        await last.result()
        await fleet.exec(sh("echo d >>order"))
    assert Path("order").read_text().split() == ["a", "b", "c", "d"]


async def test_a_command_that_waits_for_a_busy_node_holds_up_no_other(begin, gate):
    async with local_fleet("n1", "n2", max_running=1) as fleet:
        await begin(fleet.exec(sh(gate.wait), node="n1"))
        waiting = await begin(fleet.exec(["true"], node="n1"))
        assert (await fleet.exec(["true"])).node == "n2"
        gate.open()
        assert (await waiting.result()).node == "n1"


async def test_a_command_that_is_cancelled_while_waiting_never_runs_and_frees_its_place(
    begin, gate
):
    async with local_fleet("n1", max_running=1, max_waiting=1) as fleet:
        await begin(fleet.exec(sh(gate.wait)))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(fleet.exec, ["touch", "ran"])
            await trio.testing.wait_all_tasks_blocked()
            nursery.cancel_scope.cancel()
        following = await begin(fleet.exec(["true"]))
        gate.open()
        assert (await following.result()).ok
    assert not Path("ran").exists()


async def test_cancellation_returns_only_once_the_tree_is_gone():
    async with local_fleet("n1", max_running=1) as fleet:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: fleet.exec(SLOW_TO_STOP, grace=0.5))
            pid = await pid_in("pid")
            nursery.cancel_scope.cancel()
        assert has_ended(pid)
        assert (await fleet.exec(["true"])).ok


async def test_a_cancelled_command_gets_its_grace():
    script = f"trap ': >cleaned; exit' TERM; {SLEEP} & {UNTIL_ASLEEP}; : >ready; wait"
    async with local_fleet("n1") as fleet:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: fleet.exec(sh(script), grace=30))
            await appears("ready")
            nursery.cancel_scope.cancel()
        assert Path("cleaned").exists()


async def test_closing_stops_what_runs_and_refuses_what_waits_or_comes_later(begin):
    async with local_fleet("n1", max_running=1) as fleet:
        running = await begin(fleet.exec(SLOW_TO_STOP, grace=0.5))
        waiting = await begin(fleet.exec(["touch", "ran"]))
        pid = await pid_in("pid")
        async with trio.open_nursery() as closers:  # closing twice at once is no error
            closers.start_soon(fleet.for_runtime.aclose)
            await fleet.for_runtime.aclose()
            assert has_ended(pid)
    assert (await failure("EXEC_DISPOSED", running.result())).result.node == "n1"
    assert (await failure("EXEC_DISPOSED", waiting.result())).result is None
    await failure("EXEC_DISPOSED", fleet.exec(["touch", "ran"]))
    assert not Path("ran").exists()


async def test_a_kept_daemon_lives_until_the_fleet_closes():
    async with local_fleet("n1") as fleet:
        script = f"setsid {SLEEP} >/dev/null 2>&1 & echo $! >pid"
        result = await fleet.exec(sh(script), daemons="keep")
        pid = await pid_in("pid")
        assert [daemon.pid for daemon in result.daemons] == [pid]
        await fleet.exec(["true"])
        assert not has_ended(pid)
        await fleet.for_runtime.aclose()
        assert has_ended(pid)


async def test_a_killed_keeper_fails_its_command_and_not_the_node(begin):
    async with local_fleet("n1") as fleet:
        running = await begin(fleet.exec(sh(f"echo $PPID >keeper; exec {SLEEP}")))
        os.kill(await pid_in("keeper"), signal.SIGKILL)
        assert (await failure("EXEC_KEEPER_LOST", running.result())).details["node"] == "n1"
        assert (await fleet.exec(["true"])).ok
