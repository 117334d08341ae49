"""When a command is over, its processes are gone, however it ended and whatever it started."""

import fcntl
import os
import shlex
import signal
from pathlib import Path

import pytest

from supervisor.exec import Leftover
from support import processes
from support.running import (
    FLOOD,
    LONG,
    SLEEP,
    UNTIL_ASLEEP,
    appears,
    failure,
    pid_in,
    python,
    sh,
    state_of,
    timed_out,
)

# Each is in place when the shell goes on.
DESCENDANTS = f"""
    {SLEEP} & {UNTIL_ASLEEP}
    setsid {SLEEP} & {UNTIL_ASLEEP}
    (setsid {SLEEP} </dev/null >/dev/null 2>&1 & {UNTIL_ASLEEP})
    (trap '' TERM; exec {SLEEP}) & {UNTIL_ASLEEP}
    (trap '' TERM; exec setsid {SLEEP}) & {UNTIL_ASLEEP}
    {SLEEP} & {UNTIL_ASLEEP}; kill -STOP $!; stopped=$!
    ({SLEEP}; kill -CONT $stopped) &
"""


@pytest.mark.parametrize(
    ("last_line", "options", "code"),
    [
        ("exit 0", {}, None),
        ("kill -9 $$", {}, None),
        ("exit 1", {"check": True}, "EXEC_FAILED"),
        (FLOOD, {}, "EXEC_OUTPUT_LIMIT"),
        (FLOOD, {"allow_truncated": True}, None),
        (r"printf '\377'", {}, "EXEC_INVALID_UTF8"),
        ("kill -9 $PPID; wait", {}, "EXEC_KEEPER_LOST"),
    ],
    ids=["exit", "signal", "check", "overflow", "truncation", "bad-utf8", "keeper-killed"],
)
async def test_all_processes_are_gone_after_the_program_ends(start, gate, last_line, options, code):
    script = f"{DESCENDANTS}\ntouch ready; {gate.wait}; {last_line}"
    pending = await start(sh(script), grace=0.1, **options)
    await appears("ready")
    assert len(processes.named("sleep")) >= 6
    gate.open()
    await pending.settled.wait()
    assert pending.survivors == []
    assert (pending.error and pending.error.code) == code


async def test_all_processes_are_gone_after_a_timeout(runner):
    result = await timed_out(runner, sh(f"{DESCENDANTS}\necho ready; wait"), grace=0.1)
    assert len(result.leftovers) >= 6


async def test_all_processes_are_gone_after_cancellation(start):
    pending = await start(sh(f"{DESCENDANTS}\ntouch ready; wait"), grace=0.1)
    await appears("ready")
    await pending.cancel()
    assert pending.survivors == []


async def test_all_processes_are_gone_after_the_supervisor_closes(runner, start):
    pending = await start(sh(f"{DESCENDANTS}\necho so far; touch ready; wait"), grace=0.1)
    await appears("ready")
    await runner.aclose()
    assert processes.alive() == []
    result = (await failure("EXEC_DISPOSED", pending.result())).result
    assert (result.ended, result.stdout, pending.survivors) == ("disposed", "so far\n", [])


async def test_the_grace_ends_as_soon_as_all_processes_are_gone(start):
    pending = await start(sh(f"{SLEEP} & {UNTIL_ASLEEP}; touch ready; wait"), grace=1e6)
    await appears("ready")
    await pending.cancel()
    assert pending.survivors == []


async def test_cancellation_cuts_the_linger_short(start):
    script = f"({SLEEP} && touch outlived) & echo $$ >pid"
    pending = await start(sh(script), linger=1e6, grace=0.1)
    pid = await pid_in("pid")
    await processes.until(lambda: state_of(pid) is None)
    await pending.cancel()
    assert pending.survivors == []
    assert not Path("outlived").exists()


async def test_a_quiet_leftover_is_stopped_and_listed_and_the_command_is_ok(runner):
    result = await runner.exec(sh(f"{SLEEP} >/dev/null 2>&1 & {UNTIL_ASLEEP}; echo $!"), grace=LONG)
    assert processes.survivors() == []
    assert (result.ok, result.code) == (True, 0)
    assert result.leftovers == (Leftover(int(result.stdout), "sleep", forced=False),)


async def test_a_leftover_that_ignores_sigterm_is_forced_after_the_grace(runner):
    script = f"(trap '' TERM; exec {SLEEP}) & {UNTIL_ASLEEP}; echo $!"
    result = await runner.exec(sh(script), linger=0, grace=0.4)
    assert result.leftovers == (Leftover(int(result.stdout), "sleep", forced=True),)
    assert result.duration >= 0.4


async def test_an_escapee_that_holds_stderr_does_not_hide_the_code(runner):
    result = await runner.exec(sh(f"setsid {SLEEP} >/dev/null & {UNTIL_ASLEEP}; exit 3"))
    assert processes.survivors() == []
    assert (result.code, result.output_held, len(result.leftovers)) == (3, True, 1)


async def test_a_zombie_is_not_a_leftover(runner):
    source = """if True:
        import os
        if (pid := os.fork()) == 0:
            os._exit(0)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    """
    result = await runner.exec(python(source), linger=0, grace=1e6)
    assert (result.ok, result.leftovers) == (True, ())


async def test_a_child_that_ignores_sigterm_cannot_act_after_the_timeout(runner):
    script = f"(trap '' TERM; echo ready; {SLEEP}; touch late) & wait"
    result = await timed_out(runner, sh(script), grace=0.1)
    assert any(leftover.forced for leftover in result.leftovers)
    assert not Path("late").exists()


async def test_a_trap_gets_the_grace_to_clean_up(runner):
    script = f"{SLEEP} & trap 'rm -f L; exit' TERM; touch L; echo ready; wait"
    await timed_out(runner, sh(script), grace=LONG)
    assert not Path("L").exists()


@pytest.mark.parametrize("prefix", ["", "setsid"])
async def test_a_stopped_leftover_is_continued_and_gets_the_grace(start, gate, prefix):
    source = f"""if True:
        import os, signal, time
        signal.signal(signal.SIGTERM, lambda *_: (os.rename("lock", "released"), os._exit(0)))
        with open("lock", "w") as file:
            print(os.getpid(), file=file)
        time.sleep({LONG})
    """
    script = f"{prefix} {shlex.join(python(source))} & {gate.wait}"
    pending = await start(sh(script), linger=0, grace=20)
    pid = await pid_in("lock")
    await processes.until(lambda: state_of(pid) == "S")
    os.kill(pid, signal.SIGSTOP)
    await processes.until(lambda: state_of(pid) == "T")
    gate.open()
    (leftover,) = (await pending.result()).leftovers
    assert (leftover.pid, leftover.forced, Path("released").exists()) == (pid, False, True)


async def test_each_process_gets_one_sigterm(start):
    # Many programs take a second as an order to skip their clean-up. Two that come close together
    # merge, so it takes a crowd to show one.
    source = f"""if True:
        import os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        for _ in range(6):
            os.fork()
        open(f"ready{{os.getpid()}}", "w")
        heard = [bool(signal.sigtimedwait([signal.SIGTERM], wait)) for wait in ({LONG}, 0.3)]
        open(f"heard{{os.getpid()}}", "w", buffering=1).write(f"{{heard}}\\n")
    """
    pending = await start(python(source), grace=LONG)
    await processes.until(lambda: len(list(Path().glob("ready*"))) == 64)
    await pending.cancel()
    assert [path.read_text() for path in Path().glob("heard*")] == ["[True, False]\n"] * 64


async def test_a_descendant_that_ends_within_the_linger_is_left_alone(runner):
    script = "(while kill -0 $$ 2>/dev/null; do sleep 0.01; done; echo after) &"
    result = await runner.exec(sh(script), linger=LONG)
    assert (result.ok, result.stdout, result.leftovers) == (True, "after\n", ())


async def test_stopping_one_command_spares_another_and_its_orphans(runner, start, gate):
    other = await start(sh(f"(setsid {SLEEP} & echo $! >pid); {gate.wait}"), grace=LONG)
    orphan = await pid_in("pid")
    await runner.exec(sh(DESCENDANTS), linger=0, grace=0)
    await failure("EXEC_KEEPER_LOST", runner.exec(sh(f"kill -9 $PPID; exec {SLEEP}")))
    gate.open()
    result = await other.result()
    assert (result.code, [leftover.pid for leftover in result.leftovers]) == (0, [orphan])


@pytest.mark.parametrize("step", ["pass", "os.setsid()"])
@pytest.mark.parametrize("ending", ["pass", "os.kill(keeper, 9)"], ids=["exit", "keeper-killed"])
async def test_a_process_that_keeps_forking_and_exiting_is_killed(start, step, ending):
    # No look at /proc is sure to see a hopper, but every hop inherits the lock.
    source = f"""if True:
        import fcntl, os, signal, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        fcntl.flock(os.open("lock", os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX)
        keeper, end, hops = os.getppid(), time.monotonic() + 20, 0
        reader, writer = os.pipe()
        if os.fork():
            os.read(reader, 1)
            {ending}
            os._exit(0)
        while time.monotonic() < end:
            if os.fork():
                os._exit(0)
            {step}
            if (hops := hops + 1) == 20:
                os.write(writer, b"x")
        open("outlived", "w")
    """
    for _ in range(3):
        pending = await start(python(source), linger=0, grace=0.02)
        await pending.settled.wait()
        with open("lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert not Path("outlived").exists()
        expected = None if ending == "pass" else "EXEC_KEEPER_LOST"
        assert (pending.error and pending.error.code) == expected


LEADER_THREAD_LEAVES = f"""if True:
    import ctypes, os, threading, time
    threading.Thread(target=time.sleep, args=[{LONG}]).start()
    with open("pid", "w") as file:
        print(os.getpid(), file=file)
    ctypes.CDLL(None).pthread_exit(None)
"""


async def test_a_command_lives_while_a_thread_of_it_does(start):
    pending = await start(python(LEADER_THREAD_LEAVES))
    pid = await pid_in("pid")
    await processes.until(lambda: state_of(pid) == "Z")
    assert [process.pid for process in processes.survivors()] == [pid]
    await pending.cancel()
    assert state_of(pid) is None


async def test_a_leftover_that_looks_like_a_zombie_is_stopped(start, gate):
    script = f"{shlex.join(python(LEADER_THREAD_LEAVES))} & {gate.wait}"
    pending = await start(sh(script), linger=0, grace=20)
    pid = await pid_in("pid")
    await processes.until(lambda: state_of(pid) == "Z")
    gate.open()
    (leftover,) = (await pending.result()).leftovers
    assert (leftover.pid, leftover.forced, state_of(pid)) == (pid, False, None)


async def test_a_process_name_that_looks_like_a_stat_line_is_read_correctly(runner):
    source = f"""if True:
        import os, time
        with open("/proc/self/comm", "wb") as comm:
            comm.write(b"a) Z 1 (\\xff")
        if not os.fork():
            time.sleep({LONG})
    """
    (leftover,) = (await runner.exec(python(source), linger=0, grace=20)).leftovers
    assert (leftover.name, leftover.forced) == ("a) Z 1 (\ufffd", False)


async def test_more_children_than_one_batch_are_all_reaped(runner):
    script = f"trap '' TERM; for i in $(seq 300); do {SLEEP} & done"
    result = await runner.exec(sh(script), linger=0, grace=0)
    assert processes.survivors() == []
    assert len(result.leftovers) == 300
