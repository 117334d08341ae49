"""Where `supervisor.subprocess` differs from the standard module: nothing is left behind."""

import os
import signal
import threading
from pathlib import Path

import psutil
import pytest

from supervisor import subprocess
from supervisor.errors import ExecError
from supervisor.subprocess import PIPE
from support import hosts, processes
from support.running import SLEEP, UNTIL_ASLEEP, descriptors, has_ended, sh, state_of

ESCAPEE = f"setsid {SLEEP} & {UNTIL_ASLEEP}"
STUBBORN = f"(trap '' TERM; exec {SLEEP}) & {UNTIL_ASLEEP}"
READY = f"{ESCAPEE}; echo ready; exec {SLEEP}"
HOST = """
import os, signal, sys
from supervisor import subprocess
signal.alarm(55)
"""


def parent_of(pid):
    return next(process.parent for process in processes.alive() if process.pid == pid)


def wait_until_all_are_gone():
    processes.block_until(lambda: processes.alive() == [])


@pytest.mark.parametrize("pipes", [{}, {"stdout": PIPE}, {"capture_output": True}])
def test_what_a_program_leaves_is_stopped_and_named_even_if_it_holds_the_pipes(pipes):
    done = subprocess.run(sh(f"{ESCAPEE}; {STUBBORN}; echo hi"), linger=0, grace=0.05, **pipes)
    assert processes.alive() == []
    assert (done.returncode, done.stdout) == (0, b"hi\n" if pipes else None)
    assert sorted((each.name, each.forced) for each in done.leftovers) == [
        ("sleep", False),
        ("sleep", True),
    ]


def test_a_descendant_that_ends_within_the_linger_is_heard_out_and_is_no_leftover():
    script = "(while [ \"$(cut -d' ' -f3 /proc/$$/stat)\" != Z ]; do :; done; echo late) &"
    done = subprocess.run(sh(script), stdout=PIPE, linger=30)
    assert (done.stdout, done.leftovers) == (b"late\n", ())


@pytest.mark.parametrize("function", ["run", "call", "check_call", "check_output"])
def test_a_timeout_leaves_nothing(function):
    with pytest.raises(subprocess.TimeoutExpired):
        getattr(subprocess, function)(sh(READY), timeout=0.05, linger=50)
    assert processes.alive() == []


@pytest.mark.parametrize("function", ["getoutput", "getstatusoutput"])
def test_the_functions_of_a_shell_command_leave_nothing(function):
    assert "hi" in getattr(subprocess, function)(f"{ESCAPEE}; echo hi")
    assert processes.alive() == []


def test_an_error_of_run_names_the_leftovers_too():
    with pytest.raises(subprocess.CalledProcessError) as failure:
        subprocess.run(sh(f"{ESCAPEE}; exit 3"), check=True, linger=0)
    assert [each.name for each in failure.value.leftovers] == ["sleep"]


@pytest.mark.parametrize("pipes", [{}, {"stdout": PIPE}])
def test_a_timeout_is_on_the_program_and_not_on_the_clean_up(pipes):
    with subprocess.Popen(sh(STUBBORN), linger=0, grace=0.3, **pipes) as process:
        processes.block_until(lambda: has_ended(process.pid))
        process.communicate(timeout=0) if pipes else process.wait(timeout=0)
        assert (process.returncode, processes.alive()) == (0, [])


@pytest.mark.parametrize("how", ["kill", "terminate", "by its pid", "by its group"])
def test_a_killed_program_takes_its_descendants_along(how):
    with subprocess.Popen(sh(READY), stdout=PIPE, linger=0, start_new_session=True) as process:
        process.stdout.readline()
        if how.startswith("by"):
            (os.kill if how == "by its pid" else os.killpg)(process.pid, signal.SIGKILL)
        else:
            getattr(process, how)()
        assert process.wait() == (-signal.SIGTERM if how == "terminate" else -signal.SIGKILL)
        assert (processes.alive(), len(process.leftovers)) == ([], 1)


def test_there_is_no_return_code_while_a_descendant_lives(gate):
    with subprocess.Popen(sh(f"{gate.wait} &"), linger=50) as process:
        processes.block_until(lambda: has_ended(process.pid))
        assert process.poll() is None
        gate.open()
        assert processes.block_until(lambda: process.poll() == 0)
        assert processes.alive() == []


@pytest.mark.parametrize("how", ["killed", "killed with its group", "exits"])
def test_everything_ends_with_the_host(how):
    source = HOST + f"subprocess.Popen({sh(READY)!r}, linger=50); input(); os._exit(0)"
    with hosts.started(source, stdin=PIPE, start_new_session=True) as host:
        host.stdout.readline()
        if how == "exits":
            host.stdin.write("\n")
            host.stdin.close()
        else:
            (os.kill if how == "killed" else os.killpg)(host.pid, signal.SIGKILL)
        wait_until_all_are_gone()


def test_a_program_outlives_its_popen_and_an_exec_of_the_host(gate):
    source = f"""
subprocess.Popen({sh(f"{gate.wait}; echo lived")!r})
os.execvp("sh", {sh(f"echo replaced; exec {SLEEP}")!r})
"""
    with hosts.started(HOST + source) as host:
        assert host.stdout.readline() == "replaced\n"
        gate.open()
        assert host.stdout.readline() == "lived\n"
    wait_until_all_are_gone()


def test_ctrl_c_in_run_is_raised_only_when_all_is_gone():
    script = f"{STUBBORN}; echo $! >pid; echo ready; exec {SLEEP}"
    source = f"""
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    subprocess.run({sh(script)!r}, grace=0.5)
except KeyboardInterrupt:
    print(os.path.exists(f"/proc/{{int(open('pid').read())}}"))
"""
    with hosts.started(HOST + source) as host:
        host.stdout.readline()
        # Ctrl-C could otherwise strike between the start and the block that guards it.
        processes.block_until(lambda: "poll" in Path(f"/proc/{host.pid}/wchan").read_text())
        host.send_signal(signal.SIGINT)
        assert hosts.finish(host) == "False\n"


def test_an_exception_that_strikes_during_the_fork_leaves_no_process_and_no_zombie():
    source = f"""
def interrupt(*_):
    raise LookupError
signal.signal(signal.SIGUSR1, interrupt)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
os.kill(os.getpid(), signal.SIGUSR1)
# The signal is then due as soon as the standard module's call of `fork` returns.
import ctypes, functools
unblock = functools.partial(ctypes.CDLL(None).sigrelse, signal.SIGUSR1)
os.register_at_fork(after_in_parent=unblock)
try:
    subprocess.Popen({SLEEP.split()!r}, preexec_fn=int)
except LookupError:
    print(repr(open(f"/proc/self/task/{{os.getpid()}}/children").read()))
"""
    assert hosts.run(HOST + source) == "''\n"
    assert processes.alive() == []


@pytest.mark.parametrize("victim", ["keeper", "warden"])
def test_a_killed_guard_leaves_nothing_and_the_status_is_the_programs_own(victim):
    with subprocess.Popen(sh(READY), stdout=PIPE) as process:
        process.stdout.readline()
        keeper = parent_of(process.pid)
        os.kill(keeper if victim == "keeper" else parent_of(keeper), signal.SIGKILL)
        assert process.wait() == -(signal.SIGKILL if victim == "keeper" else signal.SIGTERM)
        assert processes.survivors() == []
    wait_until_all_are_gone()


def test_a_program_that_kills_or_stops_its_parent_at_once_is_still_seen_out():
    assert subprocess.call(sh(f"kill -9 $PPID; exec {SLEEP}")) == -signal.SIGKILL
    assert subprocess.call(sh("kill -STOP $PPID; exit 4")) == 4
    assert processes.alive() == []


def test_the_loss_of_both_guards_is_an_error_and_no_success():
    with subprocess.Popen(SLEEP.split()) as process:
        keeper = parent_of(process.pid)
        warden = parent_of(keeper)
        for guard in (warden, keeper):
            os.kill(guard, signal.SIGSTOP)
            processes.block_until(lambda guard=guard: state_of(guard) == "T")
        for guard in (keeper, warden):
            os.kill(guard, signal.SIGKILL)
        with pytest.raises(ExecError, match="EXEC_CLEANUP"):
            process.wait()
        os.kill(process.pid, signal.SIGKILL)
    wait_until_all_are_gone()


def test_a_process_that_cannot_be_killed_is_an_error_although_it_holds_the_pipe():
    source = f"""
from supervisor._keeper import messages
messages.SWEEP_SECONDS = 0.2
try:
    subprocess.check_output({sh(f"setpriv --reuid 65533 {SLEEP} 2>&1 & {UNTIL_ASLEEP}")!r}, grace=0)
except Exception as error:
    print(error.code, *error.details["pids"])
"""
    code, pid = hosts.run(HOST + source, hosts.as_nobody("setuid")).split()
    assert (code, [each.pid for each in processes.alive()]) == ("EXEC_CLEANUP", [int(pid)])
    os.kill(int(pid), signal.SIGKILL)
    wait_until_all_are_gone()


@pytest.mark.parametrize("pipes", ["stdout=-1", "capture_output=True", "input=bytes(2**20)"])
def test_a_kept_daemon_blocks_no_pipe_may_go_on_writing_and_ends_with_the_host(pipes, gate):
    daemon = f": >ready; {gate.wait}; head -c 300000 /dev/zero && : >wrote; exec {SLEEP}"
    script = (
        f'exec 3<&0; setsid sh -c "{daemon}" <&3 {">/dev/null" * ("input" in pipes)} & '
        f"until [ -e ready ]; do :; done; {SLEEP} & {UNTIL_ASLEEP}; echo hi"
    )
    source = f"""
done = subprocess.run({sh(script)!r}, daemons="keep", linger=0, {pipes})
print(done.returncode, done.stdout, len(done.leftovers), flush=True)
input()
"""
    with hosts.started(HOST + source, stdin=PIPE) as host:
        if "input" in pipes:
            assert host.stdout.readline() == "hi\n"
        assert (
            host.stdout.readline() == f"0 {None if 'input' in pipes else b'hi' + bytes([10])} 1\n"
        )
        gate.open()
        processes.block_until(Path("wrote").exists)
    wait_until_all_are_gone()


def test_the_pid_can_be_used_just_after_the_program_has_ended_and_then_goes_by_itself():
    with subprocess.Popen(sh(f"{STUBBORN}; exit 3"), linger=0, grace=0.5) as process:
        processes.block_until(lambda: has_ended(process.pid))
        assert (state_of(process.pid), os.getpgid(process.pid)) == ("Z", os.getpgrp())
        psutil.wait_procs([psutil.Process(process.pid)], timeout=30)
        assert state_of(process.pid) is None
    assert process.returncode == 3


def test_any_number_of_threads_may_wait_and_nothing_is_leaked(gate):
    before = descriptors()
    process = subprocess.Popen(sh(f"{gate.wait}; exit 3"))
    codes = []
    threads = [threading.Thread(target=lambda: codes.append(process.wait())) for _ in range(8)]
    for thread in threads:
        thread.start()
    gate.open()
    for thread in threads:
        thread.join()
    assert (codes, descriptors(), psutil.Process().children()) == ([3] * 8, before, [])


@pytest.mark.parametrize("option", [{"linger": -1}, {"grace": "2"}, {"daemons": "leave"}])
def test_a_bad_option_runs_nothing(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        subprocess.run(["touch", "ran"], **option)
    assert not Path("ran").exists()


def test_the_pid_is_not_freed_for_a_stranger_while_another_thread_waits(gate):
    with subprocess.Popen(sh(f"{gate.wait} & read line"), stdin=PIPE, linger=50) as process:
        waiter = threading.Thread(target=process.wait)
        waiter.start()
        wchan = Path(f"/proc/self/task/{waiter.native_id}/wchan")
        processes.block_until(lambda: "poll" in wchan.read_text())
        process.stdin.close()
        processes.block_until(lambda: has_ended(process.pid))
        subprocess.call(["true"])  # time for the keeper to act
        assert state_of(process.pid) == "Z"
        gate.open()
        waiter.join()


def test_a_preexec_fn_that_makes_a_pid_namespace_is_refused_since_the_pid_would_mislead():
    source = """
import ctypes
try:
    subprocess.call(["touch", "ran"], preexec_fn=lambda: ctypes.CDLL(None).unshare(0x20000000))
except OSError as error:
    print("pid namespace" in str(error), os.path.exists("ran"))
"""
    assert hosts.run(HOST + source, hosts.unshared("--mount")) == "True False\n"


@pytest.mark.parametrize("wait", ["wait()", "communicate()"])
@pytest.mark.parametrize("stdout", [None, PIPE])
def test_kill_ends_the_daemons_that_were_kept(stdout, wait):
    source = f"""
process = subprocess.Popen({sh(ESCAPEE)!r}, daemons="keep", linger=0, stdout={stdout})
process.{wait}
print("kept", flush=True)
input()
process.kill()
input()
"""

    def daemons():
        return [each for each in processes.alive() if each.name == "sleep"]

    with hosts.started(HOST + source, stdin=PIPE) as host:
        assert host.stdout.readline() == "kept\n"
        assert len(daemons()) == 1
        print(file=host.stdin, flush=True)
        processes.block_until(lambda: not daemons())
        assert host.poll() is None
        print(file=host.stdin, flush=True)
