"""Head and tail, spill files, and the other forms of output."""

import os
from pathlib import Path

import pytest

from support import hosts, processes
from support.running import FLOOD, SLEEP, appears, failure, sh, timed_out

NUMBERS = "".join(f"{n}\n" for n in range(1, 200_001))


async def test_a_long_output_keeps_its_real_code_its_end_and_exact_totals(runner):
    argv = sh("seq 200000; echo FATAL; echo worse >&2; exit 1")
    result = await runner.exec(argv, max_bytes=100, tail_bytes=20)
    whole = NUMBERS + "FATAL\n"
    assert (result.ended, result.code, result.truncated) == ("exited", 1, True)
    assert (result.stdout, result.stdout_tail) == (whole[:100], whole[-20:])
    assert (result.stderr, result.stderr_tail) == ("", "worse\n")
    assert (result.stdout_bytes, result.stderr_bytes) == (len(whole), 6)


@pytest.mark.parametrize("text", [True, False])
async def test_the_tail_never_repeats_the_head(runner, text):
    for limit, ends in {6: ("abcdef", ""), 5: ("abcde", "f"), 1: ("a", "cdef")}.items():
        result = await runner.exec(["printf", "abcdef"], max_bytes=limit, tail_bytes=4, text=text)
        assert (result.stdout, result.stdout_tail) == tuple(e if text else e.encode() for e in ends)
        assert result.ok == (not result.truncated) == (limit == 6)


async def test_a_timeout_keeps_the_tail(runner):
    argv = sh(f"echo ready; seq 1000; {SLEEP}")
    result = await timed_out(runner, argv, max_bytes=6, tail_bytes=5)
    assert result.stdout == "ready\n"
    assert result.stdout_tail == ("ready\n" + NUMBERS)[6 : result.stdout_bytes][-5:]


@pytest.mark.parametrize("merge", [False, True])
async def test_a_failed_check_quotes_the_end(runner, merge):
    argv = sh("seq 1000 >&2; echo FA''TAL >&2; exit 1")
    options = {"max_bytes": 10, "tail_bytes": 10, "merge_stderr": merge, "check": True}
    assert (await failure("EXEC_FAILED", runner.exec(argv, **options))).message.endswith("FATAL")


async def test_a_spill_holds_the_whole_output_in_place_of_what_was_there(runner):
    Path("log").write_text("old" * len(NUMBERS))
    result = await runner.exec(["seq", "200000"], max_bytes=4, spill="log")
    assert Path("log").read_text() == NUMBERS
    assert (result.code, result.stdout, result.stdout_bytes) == (0, "1\n2\n", len(NUMBERS))
    assert (result.truncated, result.spill_truncated) == (True, False)
    assert (await runner.exec(["true"], spill="log")).ok
    assert Path("log").read_text() == ""


async def test_a_spill_file_is_capped_by_max_spill_bytes(runner):
    options = {"max_bytes": 4, "spill": "log", "max_spill_bytes": 100_000}
    error = await failure("EXEC_OUTPUT_LIMIT", runner.exec(sh(FLOOD), **options))
    assert processes.survivors() == []
    assert "max_spill_bytes" in error.message
    assert (error.result.ended, error.result.spill_truncated) == ("output_limit", True)
    assert Path("log").read_text() == "y\n" * 50_000


async def test_exactly_the_cap_is_complete_and_a_tail_runs_on_past_it(runner):
    assert (await runner.exec(["printf", "abc"], spill="log", max_spill_bytes=3)).ok
    options = {"max_bytes": 2, "tail_bytes": 7, "spill": "log", "max_spill_bytes": 4}
    result = await runner.exec(["seq", "200000"], **options)
    assert (result.code, result.stdout_tail, result.spill_truncated) == (0, "200000\n", True)
    assert Path("log").read_text() == "1\n2\n"


def test_a_spill_that_cannot_be_written_says_so():
    body = """
        await runner.exec(["true"])  # so that no bytecode is left to be written
        resource.setrlimit(resource.RLIMIT_FSIZE, (4, 4))
        error = await failure("EXEC_OUTPUT_LIMIT", runner.exec(["seq", "9"], spill="log"))
        print(error.result.spill_truncated)
    """
    assert hosts.run(hosts.program(body)) == "True\n"
    assert Path("log").read_text() == "1\n2\n"


@pytest.mark.parametrize("options", [{}, {"pty": True, "input": "echoed\n"}])
async def test_a_command_that_never_starts_leaves_the_spill_path_as_it_was(runner, options):
    Path("old").write_text("precious")
    for name in ("old", "new"):
        await failure("EXEC_SPAWN", runner.exec(["./missing"], spill=name, **options))
    assert os.listdir() == ["old"]
    assert Path("old").read_text() == "precious"


async def test_a_silent_command_empties_its_spill_as_it_starts(start):
    Path("log").write_text("stale")
    pending = await start(sh(f": >ready; {SLEEP}"), spill="log")
    await appears("ready")
    await processes.until(lambda: Path("log").read_text() == "")
    await pending.cancel()
    assert pending.survivors == []


@pytest.mark.parametrize("path", ["missing/log", ".", "fifo", os.devnull])
async def test_a_spill_that_is_no_regular_file_is_refused_before_anything_runs(runner, path):
    os.mkfifo("fifo")
    error = await failure("EXEC_SPAWN", runner.exec(["touch", "ran"], spill=path))
    assert error.details["spill"].endswith(path)
    assert os.listdir() == ["fifo"]


async def test_merged_streams_keep_their_order_and_the_next_command_has_two(runner):
    argv = sh("for n in $(seq 200); do echo $n >&$((n % 2 + 1)); done")
    merged = await runner.exec(argv, merge_stderr=True)
    assert (merged.stdout.split(), merged.stderr) == (NUMBERS.split()[:200], "")
    assert (await runner.exec(argv)).stderr.split() == NUMBERS.split()[:200:2]


async def test_replace_goes_on_past_bad_bytes_and_says_so(runner):
    result = await runner.exec(["printf", r"a\377b\342\202"], errors="replace")
    assert (result.stdout, result.invalid_utf8, result.truncated) == ("a\ufffdb\ufffd", True, False)
    result = await runner.exec(["printf", r"\357\277\275"], errors="replace")
    assert (result.stdout, result.invalid_utf8, result.ok) == ("\ufffd", False, True)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("tail_bytes", -1),
        ("spill", ""),
        ("max_spill_bytes", None),
        ("merge_stderr", 1),
        ("errors", "ignore"),
        ("pty", "yes"),
        ("pty_size", (0, 80)),
        ("idle_timeout", 0),
        ("max_memory", 0),
        ("network", "none"),
        ("daemons", True),
    ],
)
async def test_a_bad_value_is_refused_by_name(runner, name, value):
    error = await failure("INVALID_ARGUMENT", runner.exec(["true"], **{name: value}))
    assert name in error.message
