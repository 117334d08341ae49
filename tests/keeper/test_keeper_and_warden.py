"""The warden and the keepers are killed, stopped and signalled."""

import os
import resource
import signal
from pathlib import Path

import pytest

from supervisor._keeper import messages, program
from support import hosts, processes
from support.running import (
    LONG,
    SLEEP,
    UNTIL_ASLEEP,
    failure,
    has_ended,
    pid_in,
    python,
    sh,
    state_of,
    timed_out,
)

WITH_ESCAPEE = f"setsid {SLEEP} & {UNTIL_ASLEEP}; echo so far; echo $PPID >keeper; wait"


def parent_of(pid):
    (parent,) = [process.parent for process in processes.alive() if process.pid == pid]
    return parent


async def idle_keeper_and_warden(runner):
    keeper = int((await runner.exec(sh("echo $PPID"))).stdout)
    return keeper, parent_of(keeper)


def halt(pid):
    os.kill(pid, signal.SIGSTOP)
    processes.block_until(lambda: state_of(pid) == "T")


async def test_keeper_and_warden_are_reused_and_have_their_own_names_and_sessions(runner):
    keeper, warden = await idle_keeper_and_warden(runner)
    assert await idle_keeper_and_warden(runner) == (keeper, warden)
    names = {process.pid: process.name for process in processes.alive()}
    assert names == {keeper: "exec-keeper", warden: "exec-warden"}
    assert (os.getsid(keeper), os.getsid(warden)) == (keeper, warden)


async def test_keeper_and_warden_ignore_the_signals_of_a_terminal_or_service_manager(
    runner, start, gate
):
    pids = await idle_keeper_and_warden(runner)
    pending = await start(sh(f"echo $PPID >keeper; {gate.wait}"))
    await pid_in("keeper")
    for pid in pids:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
            os.kill(pid, number)
    gate.open()
    assert (await pending.result()).ok
    assert await idle_keeper_and_warden(runner) == pids


@pytest.mark.parametrize("number", [32, signal.SIGRTMIN], ids=["reserved by libc", "ordinary"])
async def test_signals_do_not_pile_up_in_a_keeper_or_warden(runner, number):
    """Each real-time signal that is pending counts against a limit for the whole user."""
    for pid in await idle_keeper_and_warden(runner):
        os.kill(pid, number)
        status = Path(f"/proc/{pid}/status")
        await processes.until(lambda status=status: f"ShdPnd:\t{0:016}" in status.read_text())


async def test_a_command_that_kills_its_own_group_harms_neither_keeper_nor_warden(runner):
    pids = await idle_keeper_and_warden(runner)
    assert (await runner.exec(sh("kill -9 0"))).signal == "SIGKILL"
    assert await idle_keeper_and_warden(runner) == pids


async def test_a_killed_keeper_leaves_nothing_and_claims_no_exit(runner, start):
    pending = await start(sh(f"echo once >>runs; {WITH_ESCAPEE}"))
    os.kill(await pid_in("keeper"), signal.SIGKILL)
    result = (await failure("EXEC_KEEPER_LOST", pending.result())).result
    assert pending.survivors == []
    assert (result.ok, result.code, result.signal, result.stdout) == (False, None, None, "so far\n")
    assert (await runner.exec(["cat", "runs"])).stdout == "once\n"


async def test_a_warden_that_cannot_read_proc_does_not_claim_that_the_strays_are_gone(
    start, monkeypatch
):
    monkeypatch.setattr(messages, "SWEEP_SECONDS", 0.1)
    pending = await start(sh(f"echo $PPID >keeper; echo $$ >pid; exec {SLEEP}"))
    pid, keeper = await pid_in("pid"), await pid_in("keeper")
    warden = parent_of(keeper)
    resource.prlimit(warden, resource.RLIMIT_NOFILE, (3, 3))
    os.kill(keeper, signal.SIGKILL)
    await failure("EXEC_CLEANUP", pending.result())
    assert not has_ended(pid)
    os.kill(pid, signal.SIGKILL)
    await processes.until(lambda: has_ended(pid))


async def test_keepers_killed_together_list_nothing_of_each_other(start):
    commands = [await start(sh(f"echo $PPID >keeper{n}; exec {SLEEP}")) for n in (0, 1)]
    keepers = [await pid_in(f"keeper{n}") for n in (0, 1)]
    own = [{p.pid for p in processes.alive() if p.parent == keeper} for keeper in keepers]
    warden = parent_of(keepers[0])
    halt(warden)
    for keeper in keepers:
        os.kill(keeper, signal.SIGKILL)
    processes.block_until(lambda: all(map(has_ended, keepers)))
    os.kill(warden, signal.SIGCONT)
    for pending, pids in zip(commands, own, strict=True):
        result = (await failure("EXEC_KEEPER_LOST", pending.result())).result
        assert pending.survivors == []
        assert {leftover.pid for leftover in result.leftovers} <= pids


async def test_a_stopped_keeper_is_continued(runner):
    assert (await runner.exec(sh("kill -STOP $PPID"), timeout=None)).ok
    result = await timed_out(runner, sh(f"kill -STOP $PPID; echo ready; exec {SLEEP}"))
    assert result.signal == "SIGTERM"


def test_a_keeper_survives_a_stop_that_interrupts_its_wait():
    """The kernel restarts the wait by itself, except under this personality."""
    sticky_timeouts = "import ctypes; ctypes.CDLL(None).personality(0x4000000)"
    body = """
        asleep = 'until grep -q "^State:.S" /proc/$PPID/status; do :; done'
        print((await runner.exec(sh(f"{asleep}; kill -STOP $PPID; {asleep}"))).code)
    """
    assert hosts.run(hosts.program(body, before=sticky_timeouts)) == "0\n"


async def test_a_program_that_makes_its_keeper_its_tracer_is_not_taken_for_ended(runner):
    trace_me = "import ctypes, os; ctypes.CDLL(None).ptrace(0, 0, 0, 0)"
    source = f"{trace_me}; os.write(1, b'ready'); os.kill(os.getpid(), {signal.SIGSTOP:d})"
    result = await timed_out(runner, python(source), grace=0)
    assert result.code is None


async def test_a_stopped_warden_and_keeper_are_both_continued(runner):
    keeper, warden = await idle_keeper_and_warden(runner)
    halt(warden)
    halt(keeper)
    assert (await runner.exec(["true"], timeout=None)).ok
    halt(warden)
    await runner.aclose()
    assert processes.alive() == []


@pytest.mark.parametrize("noticed", [False, True])
@pytest.mark.parametrize("victim", [0, 1], ids=["keeper", "warden"])
async def test_the_death_of_an_idle_keeper_or_warden_fails_no_command(runner, victim, noticed):
    pids = await idle_keeper_and_warden(runner)
    os.kill(pids[victim], signal.SIGKILL)
    if noticed:
        await processes.until(lambda: state_of(pids[victim]) is None)
    else:
        processes.block_until(lambda: has_ended(pids[victim]))
    assert (await runner.exec(sh("echo once >>runs; cat runs"))).stdout == "once\n"


async def test_a_request_that_a_dying_keeper_never_read_runs_once_elsewhere(runner, start):
    keeper, warden = await idle_keeper_and_warden(runner)
    halt(warden)
    halt(keeper)
    pending = await start(sh("cat >>runs; echo $PPID"), input="once")
    os.kill(keeper, signal.SIGKILL)
    os.kill(warden, signal.SIGCONT)
    assert int((await pending.result()).stdout) != keeper
    assert Path("runs").read_text() == "once"


async def test_a_cancelled_unread_request_gives_no_error_when_the_warden_dies(runner, start):
    keeper, warden = await idle_keeper_and_warden(runner)
    halt(warden)
    halt(keeper)
    pending = await start(["touch", "ran"])
    os.kill(warden, signal.SIGKILL)
    processes.block_until(lambda: has_ended(warden))
    await pending.cancel()
    assert (await runner.exec(["true"])).ok
    assert not Path("ran").exists()


async def test_a_killed_warden_stops_its_commands_and_is_replaced(runner, start):
    pending = await start(sh(WITH_ESCAPEE), grace=LONG)
    keeper = await pid_in("keeper")
    os.kill(parent_of(keeper), signal.SIGKILL)
    error = await failure("EXEC_KEEPER_LOST", pending.result())
    assert "warden" in error.message
    assert (error.result.stdout, error.result.signal) == ("so far\n", "SIGTERM")
    assert pending.survivors == []
    assert (await runner.exec(["true"])).ok
    await processes.until(lambda: has_ended(keeper))


async def test_a_keeper_that_was_stopped_when_its_warden_died_is_continued(start):
    pending = await start(sh(WITH_ESCAPEE), timeout=None)
    keeper = await pid_in("keeper")
    warden = parent_of(keeper)
    halt(warden)
    halt(keeper)
    os.kill(warden, signal.SIGKILL)
    await processes.until(pending.settled.is_set)
    assert (pending.error.code, pending.survivors) == ("EXEC_KEEPER_LOST", [])


@pytest.mark.parametrize("cancelled", [False, True])
async def test_killing_keeper_and_warden_together_is_never_a_success(runner, start, cancelled):
    pending = await start(sh(f"echo $PPID >keeper; echo $$ >pid; exec {SLEEP}"))
    pid, keeper = await pid_in("pid"), await pid_in("keeper")
    warden = parent_of(keeper)
    halt(warden)
    halt(keeper)
    os.kill(keeper, signal.SIGKILL)
    os.kill(warden, signal.SIGKILL)
    if cancelled:
        pending.scope.cancel()
    error = await failure("EXEC_CLEANUP", pending.result())
    assert (error.result.ok, error.result.code, error.details["pids"]) == (False, None, [])
    assert not has_ended(pid)
    os.kill(pid, signal.SIGKILL)
    await processes.until(lambda: has_ended(pid))
    assert (await runner.exec(["true"])).ok


async def test_a_warden_that_cannot_start_is_an_error_in_its_own_words(runner, monkeypatch):
    broken = Path("broken").absolute()
    broken.write_text("#!/bin/sh\necho no such C library >&2; exit 1\n")
    broken.chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setattr(program, "PATH", str(broken))
        patch.setattr(program, "_content", None)  # or the copy from the import would run
        error = await failure("EXEC_SPAWN", runner.exec(["true"]))
    assert "no such C library" in error.message
    assert (await runner.exec(["true"])).ok


async def test_keeper_and_warden_need_no_python(runner, monkeypatch):
    monkeypatch.setattr("sys.executable", "/no/such/python")
    monkeypatch.setenv("PYTHONHOME", os.getcwd())
    assert (await runner.exec(["true"])).ok
