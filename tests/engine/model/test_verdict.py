"""What a result says of a command's end."""

import dataclasses
import os
import platform
import signal
import struct
import time
from pathlib import Path

import pytest

from supervisor.errors import ExecError
from support import processes
from support.running import LONG, SLEEP, failure, has_ended, pid_in, python, sh, timed_out


async def test_a_plain_success_has_the_expected_value_in_every_field(runner):
    argv = sh("printf out; printf é >&2")
    fields = dataclasses.asdict(await runner.exec(argv))
    assert fields.pop("duration") > 0
    assert fields.pop("cpu_time") >= 0
    # A shell is about as large as its keeper, so its size may or may not be known.
    assert (fields.pop("max_rss") or 0) < 4 * 1024 * 1024
    assert fields == {
        "stdout_tail": "",
        "stderr_tail": "",
        "spill_truncated": False,
        "daemons": (),
        "argv": tuple(argv),
        "ok": True,
        "ended": "exited",
        "code": 0,
        "signal": None,
        "stdout": "out",
        "stderr": "é",
        "stdout_bytes": 3,
        "stderr_bytes": 2,
        "truncated": False,
        "output_limit_exceeded": False,
        "invalid_utf8": False,
        "output_held": False,
        "memory_unknown": False,
        "leftovers": (),
        "uncaptured": (),
        "stages": (),
        "node": None,
        "sandbox": None,
    }


async def test_a_result_is_frozen(runner):
    result = await runner.exec(["false"])
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.ok = True


async def test_an_exit_code_is_never_taken_for_a_signal_or_a_failed_spawn(runner):
    for code in (1, 126, 127, 137, 255):
        result = await runner.exec(sh(f"exit {code}"))
        assert (result.ok, result.ended, result.code, result.signal) == (
            False,
            "exited",
            code,
            None,
        )


@pytest.mark.parametrize(
    ("number", "name"),
    [(9, "SIGKILL"), (11, "SIGSEGV"), (15, "SIGTERM"), (signal.SIGRTMIN + 2, "SIGRTMIN+2")],
)
async def test_a_signal_that_was_not_ours_is_reported_as_signaled(runner, number, name):
    result = await runner.exec(sh(f"ulimit -c 0; kill -{int(number)} $$"))
    assert (result.ok, result.ended, result.code, result.signal) == (False, "signaled", None, name)


async def test_check_raises_on_a_code_or_a_signal(runner):
    assert (await runner.exec(["true"], check=True)).ok
    error = await failure("EXEC_FAILED", runner.exec(sh("echo $0! >&2; exit 3"), check=True))
    assert isinstance(error, ExecError)
    assert error.message.endswith("exited with 3: sh!")
    assert (error.result.code, error.result.stderr) == (3, "sh!\n")
    error = await failure("EXEC_FAILED", runner.exec(sh("kill -9 $$"), check=True, text=False))
    assert "SIGKILL" in error.message


async def test_a_timeout_keeps_the_output_and_reports_our_signal(runner):
    result = await timed_out(runner, sh(f"echo ready; {SLEEP} & wait"), check=True, grace=LONG)
    assert (result.ok, result.ended, result.stdout) == (False, "timeout", "ready\n")
    assert (result.code, result.signal) == (None, "SIGTERM")
    assert result.duration >= 0.3


async def test_exiting_with_zero_after_a_timeout_is_no_success(runner):
    script = f"{SLEEP} & trap 'echo bye; exit 0' TERM; echo ready; wait"
    result = await timed_out(runner, sh(script), grace=LONG)
    assert (result.ok, result.ended, result.code, result.signal) == (False, "timeout", 0, None)
    assert result.stdout == "ready\nbye\n"


async def test_the_first_reason_to_stop_a_command_is_the_one_reported(runner):
    script = f"{SLEEP} & trap 'seq 1000; exit' TERM; echo ready; wait"
    result = await timed_out(runner, sh(script), max_bytes=10, grace=LONG)
    assert (result.ended, result.output_limit_exceeded) == ("timeout", True)


async def test_the_clock_stops_when_the_leader_exits(runner):
    # The child outlasts the timeout. Only a leader that was itself too slow may time out.
    for timeout in (0.3, 1.5, 6, 24):
        script = f"(sleep {timeout + 0.2}; echo late) &"
        try:
            result = await runner.exec(sh(script), timeout=timeout, linger=LONG)
            break
        except ExecError as error:
            assert error.result.signal == "SIGTERM"
    assert (result.ok, result.stdout) == (True, "late\n")


async def test_a_stalled_host_cannot_stretch_the_timeout(start):
    for timeout in (0.3, 1.5, 6, 24):
        pending = await start(sh(f"echo $$ >pid; exec {SLEEP}"), timeout=timeout)
        await processes.until(lambda p=pending: os.path.exists("pid") or p.settled.is_set())
        if not pending.settled.is_set():
            break
        Path("pid").unlink(missing_ok=True)
    # This blocks the event loop.
    processes.block_until(lambda: not processes.survivors())
    await failure("EXEC_TIMEOUT", pending.result())


async def test_a_stalled_host_does_not_turn_an_exit_into_a_timeout(runner, start):
    await runner.exec(["true"])
    pending = await start(["true"], timeout=3)
    time.sleep(3.2)  # the stall itself
    assert (await pending.result()).ok


async def test_a_prefix_is_output_limit_even_if_the_exit_came_first(start, gate):
    pending = await start(
        sh(f"echo $$ >pid; {gate.wait}; echo 123456"), max_bytes=3, allow_truncated=True
    )
    pid = await pid_in("pid")
    gate.open()
    processes.block_until(lambda: has_ended(pid))
    result = await pending.result()
    assert (result.ok, result.ended, result.code, result.stdout) == (
        False,
        "output_limit",
        0,
        "123",
    )


async def test_cpu_time_counts_orphans_and_starts_anew(runner):
    source = "import os, time\nif not os.fork():\n while time.process_time() < 0.3: pass"
    assert (await runner.exec(python(source), linger=LONG)).cpu_time >= 0.29
    before = os.times().elapsed
    result = await runner.exec(["true"])
    assert result.cpu_time <= os.times().elapsed - before + 0.05


def smallest_program():
    """An ELF file that only exits. Even `true` is larger than a keeper that is linked with musl."""
    machine, code = {
        "x86_64": (62, "31ff b83c000000 0f05"),
        "aarch64": (183, "000080d2 a80b80d2 010000d4"),
    }[platform.machine()]
    base, start, code = 0x400000, 120, bytes.fromhex(code)
    size = start + len(code)
    header = struct.pack("<2HI3QI6H", 2, machine, 1, base + start, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    segment = struct.pack("<2I6Q", 1, 5, 0, base, base, size, size, 0x10000)
    path = Path("smallest").absolute()
    path.write_bytes(b"\x7fELF\2\1\1".ljust(16, b"\0") + header + segment + code)
    path.chmod(0o755)
    return path


async def test_max_rss_is_the_largest_process_and_never_the_spawners(runner):
    size = 64 << 20
    ballast = b"x" * (3 * size)
    source = f"import os; os.fork(); data = b'x' * {size}"
    assert size <= (await runner.exec(python(source), linger=LONG)).max_rss < 2 * size
    assert (await runner.exec([smallest_program()], check=True)).max_rss is None
    del ballast


async def test_a_timeout_says_that_it_was_the_commands_own(runner, monkeypatch):
    error = await failure("EXEC_TIMEOUT", runner.exec(sh(SLEEP), timeout=0.01))
    assert "its own timeout of 0.01 s" in error.message
    assert "`timeout` option" in error.message and "default" not in error.message
    monkeypatch.setattr("supervisor._engine.model.verdict.DEFAULT_TIMEOUT", 0.01)
    error = await failure("EXEC_TIMEOUT", runner.exec(sh(SLEEP), timeout=0.01))
    assert "0.01 s by default" in error.message
