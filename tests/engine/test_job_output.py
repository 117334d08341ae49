"""Reading a job: holding back, dropping, cursors and the UTF-8 edge."""

from pathlib import Path

import trio

from supervisor.exec import JobOutput
from support import processes
from support.running import SLEEP, appears, failure, sh

NUMBERS = "".join(f"{n}\n" for n in range(1, 300_001))


async def everything(job):
    chunks = []
    while chunk := await job.read():
        chunks.append(chunk)
    return "".join(chunks)


def waits_to_write(name):
    found = processes.named(name)
    return found and Path(f"/proc/{found[0].pid}/stat").read_text().rpartition(") ")[2][0] == "S"


async def test_a_slow_reader_holds_the_job_back_and_loses_nothing(runner):
    async with runner.start(["seq", "300000"], max_bytes=1000) as job:
        await job.read_from(0, wait=None)
        await processes.until(lambda: waits_to_write("seq"))
        assert (await runner.exec(["true"])).ok
        held = await job.read_from(0, max_bytes=len(NUMBERS))
        assert len(held.data) < len(NUMBERS) // 4
        assert await job.poll() is None
        assert await everything(job) == NUMBERS
        assert ((await job.wait()).ok, job.dropped) == (True, 0)


async def test_what_was_in_the_pipe_of_a_held_job_is_read_after_its_end(runner, gate):
    async with runner.start(sh(f"echo first; {gate.wait}; seq 1000"), max_bytes=4) as job:
        await job.read_from(0, wait=None)
        gate.open()
        assert (await job.wait()).ok
    assert await everything(job) == "first\n" + NUMBERS[: NUMBERS.index("1001")]


async def test_a_job_with_tail_bytes_runs_on_and_says_what_was_dropped(runner):
    total = len(NUMBERS)
    async with runner.start(["seq", "300000"], tail_bytes=14, spill="log") as job:
        await job.wait()
        last = JobOutput("299999\n300000\n", total, total - 14, ended=True, invalid_utf8=False)
        assert await job.read_from(0) == await job.read_from(0) == last
        first = await job.read_from(total - 14, max_bytes=7)
        assert (first.data, first.dropped, first.ended) == ("299999\n", 0, False)
        assert (await job.read_from(first.cursor)).data == "300000\n"
        assert await job.read_from(total, wait=None) == JobOutput("", total, 0, True, False)
        await failure("INVALID_ARGUMENT", job.read_from(total + 1))
        assert (await everything(job), job.dropped) == (last.data, last.dropped)
    assert Path("log").read_text() == NUMBERS


async def test_a_line_is_never_joined_across_a_gap(runner, gate):
    script = f"printf 'a\\nbegun'; {gate.wait}; seq 1000"
    async with runner.start(sh(script), tail_bytes=9) as job:
        assert await job.readline() == "a\n"
        gate.open()
        await job.wait()
        assert [line async for line in job] == ["begun", "999\n", "1000\n"]


async def test_an_endless_line_is_split(runner):
    async with runner.start(["head", "-c", "1000000", "/dev/zero"], max_bytes=100) as job:
        lengths = [len(line) async for line in job]
    assert sum(lengths) == 1_000_000
    assert max(lengths) <= 2 * 64 * 1024


async def test_a_read_that_gives_up_or_is_cancelled_loses_nothing(runner):
    async with runner.start(["cat"]) as job:
        assert await job.read_from(wait=0.001) == JobOutput("", 0, 0, False, False)
        await job.write("half")
        await job.read_from(wait=None)
        with trio.move_on_after(0.01) as scope:
            await job.readline()
        assert scope.cancelled_caught
        await job.write(" and half\n")
        assert await job.readline() == "half and half\n"


async def test_a_character_split_across_writes_is_read_whole(runner):
    async with runner.start(["cat"]) as job:
        await job.write(b"a\xe2\x82")
        assert await job.read() == "a"
        await job.write(b"\xac")
        assert await job.read() == "€"


async def test_a_last_character_is_invalid_unless_a_stop_cut_it_short(runner):
    script = r"printf 'a\342\202'"
    async with runner.start(sh(f"{script}; : >ready; exec {SLEEP}")) as job:
        await appears("ready")
    assert await everything(job) == "a"
    async with runner.start(sh(script)) as job:
        assert await job.read() == "a"
        await failure("EXEC_INVALID_UTF8", job.read())


async def test_bad_bytes_are_refused_at_their_offset_or_replaced(runner):
    argv = ["printf", r"ab\377c"]
    async with runner.start(argv) as job:
        assert await job.read() == "ab"
        assert (await failure("EXEC_INVALID_UTF8", job.read())).details["offset"] == 2
        assert (await job.read_from(3)).data == "c"
    async with runner.start(argv, errors="replace") as job:
        await job.wait()
        assert await job.read_from() == JobOutput("ab\ufffdc", 4, 0, True, invalid_utf8=True)


async def test_unmerged_stderr_goes_to_the_result_and_never_stalls_the_job(runner):
    argv = sh("seq 300000 >&2; echo done")
    async with runner.start(argv, merge_stderr=False, max_bytes=4) as job:
        assert await everything(job) == "done\n"
        result = await job.wait()
    assert (result.code, result.stderr, result.truncated) == (0, "1\n2\n", True)
