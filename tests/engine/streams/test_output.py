"""The byte budget, UTF-8 and held pipes, with real commands."""

import os
import shutil
import signal
import subprocess
import tracemalloc

import pytest

from support import processes
from support.running import FLOOD, LONG, SLEEP, failure, pid_in, python, sh, timed_out


def numbers(count):
    return "".join(f"{number}\n" for number in range(1, count + 1))


@pytest.mark.parametrize("limit", [0, 1, 65536, 300_000])
async def test_exactly_the_limit_is_complete_and_one_more_is_not(runner, limit):
    result = await runner.exec(["head", "-c", str(limit), "/dev/zero"], max_bytes=limit)
    assert (result.ok, len(result.stdout)) == (True, limit)
    one_more = runner.exec(["head", "-c", str(limit + 1), "/dev/zero"], max_bytes=limit)
    result = (await failure("EXEC_OUTPUT_LIMIT", one_more)).result
    assert (result.ended, len(result.stdout), result.stdout_bytes) == (
        "output_limit",
        limit,
        limit + 1,
    )


async def test_the_default_limit_is_one_mebibyte(runner):
    error = await failure("EXEC_OUTPUT_LIMIT", runner.exec(sh(FLOOD)))
    assert len(error.result.stdout) == 1 << 20
    assert "max_bytes" in error.message


async def test_both_streams_share_the_limit(runner):
    argv = sh("printf abc; printf def >&2")
    assert (await runner.exec(argv, max_bytes=6)).ok
    result = (await failure("EXEC_OUTPUT_LIMIT", runner.exec(argv, max_bytes=5))).result
    assert (result.stdout, result.stderr) in [("abc", "de"), ("ab", "def")]


async def test_allow_truncated_returns_a_marked_prefix_and_stops_the_command(runner):
    argv = sh(f"seq 1000; exec {SLEEP}")
    result = await runner.exec(argv, max_bytes=100, allow_truncated=True, check=True)
    assert (result.stdout, result.signal) == (numbers(1000)[:100], "SIGTERM")
    assert (result.ok, result.ended) == (False, "output_limit")
    assert (result.truncated, result.output_limit_exceeded, result.invalid_utf8) == (
        True,
        True,
        False,
    )


async def test_memory_stays_near_the_limit_under_a_flood(runner):
    argv = sh(f"trap '' TERM; head -c {200 << 20} /dev/zero")
    await runner.exec(["true"])
    tracemalloc.start()
    try:
        result = await runner.exec(argv, allow_truncated=True, grace=LONG)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (len(result.stdout), result.stdout_bytes) == (1 << 20, 200 << 20)
    assert peak < 5 << 20


async def test_a_flood_does_not_hold_up_another_command(runner, start):
    # It ignores the stop that its overflow brings, and floods for all of its grace.
    script = f"exec timeout -s KILL {LONG} sh -c 'trap \"\" TERM; exec yes'"
    flood = await start(sh(script), max_bytes=0, grace=LONG)
    (writer,) = await processes.until(lambda: processes.named("yes"))
    assert (await runner.exec(["echo", "hi"])).stdout == "hi\n"
    assert not flood.settled.is_set()
    os.kill(writer.pid, signal.SIGKILL)
    await failure("EXEC_OUTPUT_LIMIT", flood.result())


async def test_bad_utf8_raises_but_does_not_stop_the_command(runner):
    argv = sh(r"printf 'good\377bad'; seq 50000; echo done >&2")
    error = await failure("EXEC_INVALID_UTF8", runner.exec(argv))
    assert "text=False" in error.message
    for result in (error.result, await runner.exec(argv, allow_truncated=True)):
        assert (result.ended, result.code) == ("exited", 0)
        assert (result.stdout, result.stderr) == ("good", "done\n")
        assert (result.ok, result.truncated, result.invalid_utf8) == (False, True, True)
        assert not result.output_limit_exceeded


async def test_a_stream_that_ends_inside_a_character_is_invalid(runner):
    error = await failure("EXEC_INVALID_UTF8", runner.exec(sh(r"printf 'a\342\202' >&2")))
    assert (error.result.stderr, error.result.stderr_bytes) == ("a", 3)


async def test_a_character_split_by_the_limit_is_dropped_and_not_invalid(runner):
    result = await runner.exec(["printf", "a€"], max_bytes=3, allow_truncated=True)
    assert (result.stdout, result.truncated, result.invalid_utf8) == ("a", True, False)


async def test_a_character_split_by_a_timeout_is_not_invalid(runner):
    result = await timed_out(runner, sh(rf"printf 'ready\342'; exec {SLEEP}"))
    assert (result.stdout, result.invalid_utf8) == ("ready", False)


async def test_a_character_split_across_two_reads_is_decoded_whole(runner):
    source = """if True:
        import fcntl, os, termios, time
        os.write(1, b"\\xe2\\x82")
        for _ in range(5000):
            if fcntl.ioctl(1, termios.FIONREAD, bytes(4)) == bytes(4):
                break
            time.sleep(0.01)
        os.write(1, b"\\xac")
    """
    result = await runner.exec(python(source))
    assert (result.ok, result.stdout) == (True, "€")


async def test_output_is_never_translated(runner):
    result = await runner.exec(["printf", r"\377\0\r\n"], text=False)
    assert (result.ok, result.stdout, result.stderr) == (True, b"\xff\0\r\n", b"")
    assert type(result.stdout) is bytes
    assert (await runner.exec(["printf", r"\357\273\277a\r\n"])).stdout == "\ufeffa\r\n"


async def test_closing_its_output_does_not_end_a_command(runner):
    result = await runner.exec(sh("echo last; exec >&- 2>&-; seq 100000 >/dev/null; exit 7"))
    assert (result.code, result.stdout, result.output_held) == (7, "last\n", False)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
async def test_a_writer_that_ends_within_the_linger_loses_nothing(runner):
    for _ in range(20):
        result = await runner.exec(["bash", "-c", "seq 1000 > >(sort -n)"], linger=LONG)
        assert (result.ok, result.stdout, result.leftovers) == (True, numbers(1000), ())


async def test_a_writer_that_outlasts_the_linger_sets_output_held(runner):
    result = await runner.exec(sh(f"echo early; ({SLEEP}; echo late) &"), check=True)
    assert (result.ok, result.code, result.stdout) == (False, 0, "early\n")
    assert (result.output_held, result.truncated) == (True, False)
    assert result.duration >= 0.25
    assert processes.survivors() == []


async def test_an_outsider_that_holds_the_pipe_is_reported_and_not_waited_for(start, gate):
    pending = await start(sh(f"exec 3>&1; echo mine; echo $$ >pid; {gate.wait}"))
    with open(f"/proc/{await pid_in('pid')}/fd/3", "wb"):
        gate.open()
        result = await pending.result()
    assert (result.ok, result.code, result.stdout, result.output_held) == (False, 0, "mine\n", True)


async def test_an_outsider_that_floods_the_pipe_cannot_hold_up_the_result(start):
    pending = await start(sh(f"exec 3>&1; echo $$ >pid; exec {SLEEP}"), allow_truncated=True)
    with open(f"/proc/{await pid_in('pid')}/fd/3", "wb") as pipe:
        outsider = subprocess.Popen(["timeout", str(LONG), "yes"], stdout=pipe)
    with outsider:
        result = await pending.result()
    assert (result.ended, result.output_held) == ("output_limit", True)
    assert outsider.returncode != 124


async def test_what_is_queued_in_a_pipe_that_the_command_grew_is_all_read(start, gate):
    grow = (
        "import fcntl, os; fcntl.fcntl(1, fcntl.F_SETPIPE_SZ, 1 << 20); os.write(1, bytes(10**6))"
    )
    pending = await start([*sh(f'echo $$ >pid; {gate.wait}; exec "$@"'), "sh", *python(grow)])
    await pid_in("pid")
    gate.open()
    processes.block_until(lambda: not processes.survivors())
    result = await pending.result()
    assert (result.ok, len(result.stdout)) == (True, 10**6)


async def test_a_pipe_grows_only_when_it_fills(runner):
    size = "import fcntl; open('size', 'w').write(str(fcntl.fcntl(1, fcntl.F_GETPIPE_SZ)))"
    usual = 16 * os.sysconf("SC_PAGE_SIZE")
    fill = f"import os; [os.write(1, bytes({usual})) for _ in range(4)]; "
    for source, grown in ((size, False), (fill + size, True), (size, False)):
        assert (await runner.exec(python(source), max_bytes=10**8)).ok
        with open("size") as file:
            assert (int(file.read()) > usual) == (grown and usual == 65536)
