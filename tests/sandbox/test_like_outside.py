"""A confined command starts, ends and is reported just as any other."""

import asyncio
import pickle
from pathlib import Path

import pytest

from supervisor.exec import Sandbox, aio, blocking
from support import processes
from support.confined import WORK
from support.running import SLEEP, UNTIL_ASLEEP, has_ended, sh, timed_out

ESCAPE = "touch inside; touch ../outside/file"


def assert_was_confined(result, site):
    assert (result.code, result.sandbox.write) == (1, (f"{site}/work",))
    assert (list(site.glob("*/inside")), list(site.glob("outside/*"))) == (
        [site / "work/inside"],
        [],
    )
    Path("inside").unlink()


def test_leftovers_are_stopped_and_reported_with_the_pids_that_the_command_saw(host):
    script = f"setsid {SLEEP} & {UNTIL_ASLEEP}; echo $!; trap '' TERM"
    result = host.run(f"{script}; {SLEEP} & {UNTIL_ASLEEP}; echo $!", linger=0, grace=0)
    pids = sorted(map(int, result.stdout.split()))
    assert sorted((each.pid, each.name) for each in result.leftovers) == [
        (pid, "sleep") for pid in pids
    ]
    assert len(pids) == 2
    assert all(map(has_ended, pids))


def test_a_signal_and_an_exit_code_are_told_apart(host):
    crashed, exited = host.run("ulimit -c 0; kill -SEGV $$"), host.run("exit 139")
    assert (crashed.ended, crashed.signal, crashed.code) == ("signaled", "SIGSEGV", None)
    assert (exited.ended, exited.signal, exited.code) == ("exited", None, 139)


def test_a_job_has_its_own_pid_and_its_traps_run(host):
    traps = "trap 'echo poked' USR1; trap 'touch cleaned; exit 3' TERM"
    script = f"{traps}; {SLEEP} & {UNTIL_ASLEEP}; echo $$; while :; do wait; done"
    pid, line = host.start(script, grace=50)
    assert line == str(pid)
    host.evaluate("jobs[pid].signal('SIGUSR1')", pid=pid)
    assert host.evaluate("jobs[pid].readline()", pid=pid) == "poked\n"
    result = host.evaluate("jobs[pid].stop()", pid=pid)
    assert (result.ended, bool(result.sandbox), Path("cleaned").exists()) == ("stopped", True, True)


async def test_a_timeout_leaves_no_process_and_its_result_says_how_it_was_confined(runner, site):
    script = f"trap '' TERM; setsid {SLEEP} & echo ready; wait"
    result = await timed_out(runner, sh(script), sandbox=WORK, grace=0)
    assert result.sandbox.write == (f"{site}/work",)


def test_a_kept_daemon_stays_confined_and_ends_with_its_owner(host):
    host.unconfined("mkfifo go done")
    daemon = f"exec >/dev/null 2>&1; read x <go; {ESCAPE}; echo $? >done; exec {SLEEP}"
    result = host.run(f"x=$(setsid sh -c '{daemon}' &)", daemons="keep", linger=0)
    assert host.unconfined("echo >go; cat done") == "1"
    [kept] = result.daemons
    assert not has_ended(kept.pid)
    host.evaluate("runner.close()")
    assert has_ended(kept.pid)


def test_a_terminal_works_and_more_can_be_opened(host):
    script = "read line; stty size; echo $line >/dev/tty; echo a >$(tty); echo b >/dev/stderr"
    shown = host.says(f"{script}; exec 3<>/dev/ptmx; ls /dev/pts", pty=True, input="typed\n")
    assert shown.split() == ["typed", "24", "80", "typed", "a", "b", "0", "ptmx"]


@pytest.mark.parametrize("network", ["host", "loopback", "shared"])
def test_the_port_of_a_job_is_found(probe, host, network):
    pid, _ = host.start("exec probe serve 0", network=network)
    port = host.evaluate("jobs[pid].wait_for_port()", pid=pid)
    assert host.evaluate("jobs[pid].listening_ports()", pid=pid) == [port]
    if network != "loopback":
        assert host.says(f"probe connect {port}", network=network) == "ok"


def test_the_limit_on_memory_holds(host):
    assert host.run(SLEEP, max_memory=1).code == "EXEC_MEMORY_LIMIT"
    assert host.run("true", max_memory=2**30).ok


def test_each_stage_of_a_pipeline_is_confined(host, site):
    stages = [sh(f"cat; echo {n}; {ESCAPE}") for n in range(3)]
    result = host.evaluate("runner.pipeline(stages, sandbox=sandbox)", stages=stages, sandbox=WORK)
    assert result.stdout == "0\n1\n2\n"
    assert [(stage.code, stage.sandbox) for stage in result.stages] == 3 * [(1, result.sandbox)]
    assert_was_confined(result, site)


def test_the_streams_can_be_opened_by_name_wherever_they_lead(host, site):
    script = "cat /dev/stdin >/dev/stdout; echo err >/dev/stderr"
    result = host.run(script, input="in\n")
    assert (result.stdout, result.stderr) == ("in\n", "err\n")
    host.unconfined("cd ../outside; echo in >stdin; echo old and long >stdout")
    files = {name: site / "outside" / name for name in ("stdin", "stdout", "stderr")}
    host.says(script, **files)
    assert [path.read_text() for path in files.values()] == ["in\n", "in\n", "err\n"]
    host.says(script, stdin="null", stdout="null", stderr="null")


def test_a_file_that_is_given_for_reading_cannot_be_opened_again_for_writing(host, site):
    host.unconfined("echo kept >../outside/file")
    file = site / "outside/file"
    host.fails("echo new >/dev/stdin", stdin=file)
    assert file.read_text() == "kept\n"
    host.unconfined("echo new >/dev/stdin", stdin=file)


def test_a_command_inherits_no_descriptor_of_the_set_up(host):
    options = {"sandbox": Sandbox(write=["."], hide=["../outside"]), "network": "shared"}
    assert host.says("ls /proc/$$/fd; true", **options).split() == ["0", "1", "2"]


def test_a_keeper_that_ran_a_confined_command_runs_the_next_one_unconfined(host):
    keeper = host.says("echo $PPID", network="shared")
    assert host.unconfined(f"{ESCAPE}; echo $PPID") == keeper
    assert host.run("true", None).sandbox is None


async def test_trio_confines_commands_and_jobs(runner, site):
    result = await runner.exec(sh(ESCAPE), sandbox=WORK)
    assert_was_confined(result, site)
    assert pickle.loads(pickle.dumps(result)) == result
    async with runner.start(sh(ESCAPE), sandbox=WORK) as job:
        assert_was_confined(await job.wait(), site)
    assert processes.survivors() == []


def test_blocking_and_asyncio_confine_commands_and_jobs(site):
    async def main():
        async with aio.open_supervisor() as runner:
            assert_was_confined(await runner.exec(sh(ESCAPE), sandbox=WORK), site)
            async with runner.start(sh(ESCAPE), sandbox=WORK) as job:
                assert_was_confined(await job.wait(), site)

    asyncio.run(main())
    with blocking.open_supervisor() as runner:
        assert_was_confined(runner.exec(sh(ESCAPE), sandbox=WORK), site)
        with runner.start(sh(ESCAPE), sandbox=WORK) as job:
            assert_was_confined(job.wait(), site)
