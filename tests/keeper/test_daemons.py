"""`daemons="keep"`."""

import os
import signal
from pathlib import Path

import pytest

from supervisor.exec import Daemon, open_supervisor
from support import hosts, processes
from support.running import SLEEP, UNTIL_ASLEEP, appears, has_ended, pid_in, sh, state_of

SERVER = f"setsid {SLEEP} >/dev/null 2>&1 & {UNTIL_ASLEEP}; echo $! >daemon"
KEEP = {"daemons": "keep", "linger": 0}


def alive():
    return [process.pid for process in processes.survivors()]


async def test_a_daemon_lives_until_its_owner_closes_and_the_group_does_not():
    stubborn = f"(trap '' TERM; exec {SLEEP}) >/dev/null 2>&1 & {UNTIL_ASLEEP}"
    async with open_supervisor(max_running=1) as runner:
        result = await runner.exec(sh(f"{SERVER}; {stubborn}"), grace=0.05, **KEEP)
        assert alive() == [int(Path("daemon").read_text())]
        (pid,) = alive()
        assert (result.ok, result.daemons) == (True, (Daemon(pid, "sleep"),))
        assert [(p.pid != pid, p.forced) for p in result.leftovers] == [(True, True)]
        assert (await runner.exec(sh(SERVER), linger=0)).daemons == ()  # and it holds no slot
        assert alive() == [pid]
    assert processes.alive() == []


async def test_without_a_daemon_nothing_is_kept(runner):
    result = await runner.exec(sh(f"{SLEEP} & {UNTIL_ASLEEP}"), **KEEP)
    assert (alive(), result.daemons, len(result.leftovers)) == ([], (), 1)


@pytest.mark.parametrize("pty", [False, True])
async def test_a_daemon_neither_blocks_on_nor_dies_of_its_output(runner, gate, pty):
    Path("server").write_text(f": >up; {gate.wait}; seq 50000 && seq 50000 >&2 && : >wrote")
    argv = sh("setsid sh server & until [ -e up ]; do :; done; echo started")
    result = await runner.exec(argv, pty=pty, **KEEP)
    assert (result.stdout.strip(), result.code, result.output_held) == ("started", 0, True)
    gate.open()
    await appears("wrote")
    await processes.until(lambda: not alive())
    for _ in range(3):
        assert (await runner.exec(["echo", "mine"])).stdout == "mine\n"


async def test_closing_gives_a_daemon_the_grace(runner):
    Path("server").write_text(f"trap 'echo bye; : >clean; exit' TERM; {SLEEP} & : >up; wait")
    await runner.exec(sh("setsid sh server & until [ -e up ]; do :; done"), grace=40, **KEEP)
    await processes.until(lambda: processes.named("sleep"))
    await runner.aclose()
    assert processes.alive() == []
    assert Path("clean").exists()


async def test_cancelling_spares_the_daemon_and_closing_does_not(runner, start):
    pending = await start(sh(f"{SERVER}; {SLEEP}"), **KEEP)
    pid = await pid_in("daemon")
    await processes.until(lambda: len(processes.named("sleep")) == 2)
    await pending.cancel()
    assert [process.pid for process in pending.survivors] == [pid]
    os.remove("daemon")
    pending = await start(sh(f"{SERVER}; wait"), **KEEP)
    await pid_in("daemon")
    await runner.aclose()
    assert processes.alive() == []
    await pending.settled.wait()
    assert (pending.error.code, pending.error.result.daemons) == ("EXEC_DISPOSED", ())


@pytest.mark.parametrize("closing", [False, True])
async def test_a_stop_that_crosses_the_keepers_report_ends_the_daemon_only_if_closing(
    runner, start, gate, closing
):
    pending = await start(sh(f"{SERVER}; echo $$ >leader; {gate.wait}"), **KEEP)
    daemon, leader = await pid_in("daemon"), await pid_in("leader")
    (keeper,) = processes.named("exec-keeper")
    # With no await, so that the host has not read the report when it sends the stop.
    gate.open()
    processes.block_until(lambda: state_of(leader) is None and state_of(keeper.pid) == "S")
    if closing:
        await runner.aclose()
        assert processes.alive() == []
    else:
        await pending.cancel()
        assert (await runner.exec(["true"])).ok
        assert alive() == [daemon]


async def test_a_daemon_goes_with_its_keeper(runner):
    (daemon,) = (await runner.exec(sh(SERVER), **KEEP)).daemons
    (process,) = processes.survivors()
    os.kill(process.parent, signal.SIGKILL)
    await processes.until(lambda: has_ended(daemon.pid))
    assert (await runner.exec(["true"])).ok


async def test_a_daemon_that_never_reaps_a_member_of_the_group_is_kept(runner):
    argv = sh(f"({SLEEP} & exec setsid {SLEEP}) & {UNTIL_ASLEEP}; echo $! >daemon")
    result = await runner.exec(argv, grace=0.5, **KEEP)
    assert alive() == [daemon.pid for daemon in result.daemons] == [await pid_in("daemon")]


@pytest.mark.parametrize("its_leader_stays", [True, False])
def test_a_daemon_is_kept_although_a_strangers_group_has_the_commands_pid(its_leader_stays):
    body = f"""
        import subprocess

        argv = sh({SERVER!r})
        async with runner.start(argv, daemons="keep", linger=LONG, grace=0.05) as job:
            await processes.until(lambda: state_of(job.pid) is None)
            Path("/proc/sys/kernel/ns_last_pid").write_text(str(job.pid - 1))
            script = f"{{SLEEP}} & {"wait" if its_leader_stays else "exit"}"
            stranger = subprocess.Popen(sh(script), start_new_session=True)
            await processes.until(lambda: len(processes.named("sleep")) == 2)
            if not {its_leader_stays}:
                stranger.wait()
            result = await job.stop()  # which ends the linger
        print(stranger.pid == job.pid, len(result.daemons), len(processes.named("sleep")))
        os.killpg(stranger.pid, signal.SIGKILL)
        stranger.wait()
    """
    under = hosts.unshared("--pid", "--kill-child", "--mount-proc")
    assert hosts.run(hosts.program(body), under) == "True 1 2\n"
