"""A job's stderr, its redirected streams, and streams that its program closes."""

from pathlib import Path

from supervisor.exec import blocking
from support import hosts
from support.running import SLEEP, failure, sh

ECHO = sh('while read line; do echo "out $line"; echo "err $line" >&2; done')


async def test_stderr_is_read_live_and_apart_and_is_in_the_result_too(runner):
    async with runner.start(ECHO, stderr="capture") as job:
        await job.write("one\n")
        assert (await job.stderr.readline(), await job.readline()) == ("err one\n", "out one\n")
        await job.write("two\n")
        await job.close_stdin()
        assert [line async for line in job.stderr] == ["err two\n"]
        assert (await job.wait()).stderr == "err one\nerr two\n"


def test_a_blocking_job_reads_its_stderr_too():
    with blocking.open_supervisor() as runner, runner.start(ECHO, merge_stderr=False) as job:
        job.write("one\n")
        assert job.stderr.wait_for_line("one") == "err one\n"


async def test_unread_stderr_never_blocks_the_job_and_its_loss_is_counted(runner):
    async with runner.start(sh("seq 100000 >&2"), stderr="capture", max_bytes=14) as job:
        await job.wait()
        assert await job.stderr.read() == "\n99999\n100000\n"
        assert job.stderr.dropped == 588895 - 14


async def test_a_stream_that_leads_elsewhere_is_refused_and_not_taken_for_empty(runner):
    async with runner.start(ECHO) as job:
        await failure("INVALID_ARGUMENT", job.stderr.read())
    Path("in").write_text("one\n")
    async with runner.start(ECHO, stdin=Path("in"), stdout=Path("log")) as job:
        await failure("INVALID_ARGUMENT", job.read())
        await failure("INVALID_ARGUMENT", job.write("two\n"))
        assert (await job.wait()).uncaptured == ("stdout", "stderr")
    assert Path("log").read_text() == "out one\nerr one\n"


async def test_reading_ends_when_the_program_closes_its_output(runner):
    async with runner.start(sh(f"printf 'a\\nb'; exec {SLEEP} >&- 2>&-")) as job:
        assert [line async for line in job] == ["a\n", "b"]
        error = await failure("EXEC_FAILED", job.wait_for_line("c", timeout=None))
        assert (error.details, await job.poll()) == ({"closed": "stdout"}, None)
        assert not (await job.read_from(3)).ended  # which still means that the job is over


async def test_the_end_of_the_output_of_a_program_that_has_exited_is_the_end_of_the_job(runner):
    async with runner.start(sh(f"{SLEEP} >&- 2>&- &"), linger=0.3) as job:
        assert await job.read() == ""
        assert (await job.poll()).code == 0


def test_a_write_fails_when_the_program_has_closed_its_input_even_if_sigpipe_is_deadly():
    body = """
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        for data in ("x", "x" * 2**20):
            script = "head -c 1 >/dev/null; " * (len(data) > 1) + f"exec <&-; echo; exec {SLEEP}"
            async with runner.start(sh(script)) as job:
                if len(data) == 1:
                    await job.readline()
                for _ in range(2):
                    print((await failure("EXEC_FAILED", job.write(data))).details["closed"])
                assert await job.poll() is None
    """
    assert hosts.run(hosts.program(body)).split() == ["stdin"] * 4


async def test_a_job_speaks_its_encoding_across_writes_and_reads(runner):
    async with runner.start(["tee", "seen"], encoding="utf-16") as job:
        for line in ("日本\n", "é\n"):
            await job.write(line)
            assert await job.readline() == line
        await job.close_stdin()
        await job.wait()
    assert Path("seen").read_bytes() == "日本\né\n".encode("utf-16")
