"""A command on a node that reads and writes its caller's descriptors."""

import contextlib
import hashlib
import os
import threading
from pathlib import Path

import pytest
import trio

from support import processes
from support.local_fleet import local_fleet
from support.running import (
    SLEEP,
    UNTIL_ASLEEP,
    appears,
    descriptors,
    failure,
    has_ended,
    pid_in,
    sh,
)

MIB = 1 << 20


@pytest.fixture
def pipe():
    reader, writer = os.pipe()
    with open(reader, "rb", buffering=0) as reader, open(writer, "wb", buffering=0) as writer:
        yield reader, writer


def fill(writer):
    os.set_blocking(writer.fileno(), False)
    while writer.write(bytes(4096)):
        pass
    os.set_blocking(writer.fileno(), True)


def threads_of_streams():
    return [thread for thread in threading.enumerate() if thread.name == "stream of a fleet"]


async def test_inherit_and_tee_show_output_here_and_only_tee_captures_it(capfd):
    async with local_fleet("n1") as fleet:
        result = await fleet.exec(sh("echo out; echo err >&2"), stdout="inherit", stderr="tee")
    assert tuple(capfd.readouterr()) == ("out\n", "err\n")
    assert (result.stdout, result.stderr, result.uncaptured) == ("", "err\n", ("stdout",))


async def test_output_arrives_while_the_command_runs_and_input_as_it_comes(begin, pipe):
    async with local_fleet("n1") as fleet:
        with open("out", "wb") as out:
            running = await begin(fleet.exec(["cat"], stdin=pipe[0], stdout=out.fileno()))
            pipe[1].write(b"\xff\n")
            await processes.until(lambda: Path("out").read_bytes() == b"\xff\n")
            pipe[1].close()
            assert (await running.result()).ok


async def test_two_outputs_to_one_file_keep_their_order_and_follow_what_it_held():
    script = "for i in $(seq 200); do echo $i; echo $i >&2; done"
    async with local_fleet("n1") as fleet:
        with open("log", "w") as log:
            log.write("first\n")
            await fleet.exec(sh(script), stdout=log, stderr=log)
    doubled = [str(number // 2) for number in range(2, 402)]
    assert Path("log").read_text().split() == ["first", *doubled]


async def test_a_large_file_passes_both_ways_and_nothing_is_left_open():
    Path("in").write_bytes(os.urandom(MIB) * 20)
    async with local_fleet("n1") as fleet:
        there = Path(f"/proc/{fleet.cluster.agents['n1'].pid}/fd")
        before = descriptors()
        with open("in", "rb") as source, open("out", "wb") as target:
            script = "cat; pipes=$(readlink /proc/$$/fd/[01]); echo $pipes >pipes"
            await fleet.exec(sh(script), stdin=source, stdout=target)
        assert descriptors() == before
        await processes.until(lambda: not threads_of_streams())
        for fd in there.iterdir():
            with contextlib.suppress(FileNotFoundError):
                assert os.readlink(fd) not in Path("pipes").read_text().split()
    assert len({hashlib.sha256(Path(name).read_bytes()).digest() for name in ("in", "out")}) == 1


async def test_a_stdin_that_never_ends_holds_up_no_result_and_keeps_what_comes_later(pipe):
    async with local_fleet("n1") as fleet:
        pipe[1].write(b"one\n")
        assert (await fleet.exec(["head", "-n1"], stdin=pipe[0])).stdout == "one\n"
        pipe[1].write(b"two\n")
        await failure("EXEC_SPAWN", fleet.exec(["no-such-program"], stdin=pipe[0]))
        assert (await fleet.exec(["head", "-n1"], stdin=pipe[0])).stdout == "two\n"


async def test_stdin_is_read_only_a_little_ahead_of_the_command(begin, gate):
    with open("in", "wb") as sparse:
        sparse.truncate(100 * MIB)
    async with local_fleet("n1") as fleet:
        with open("in", "rb", buffering=0) as source:
            running = await begin(fleet.exec(sh(gate.wait), stdin=source))
            await processes.until(lambda: source.tell() >= MIB)
            await fleet.exec(["true"])
            gate.open()
            await running.result()
            assert source.tell() < 3 * MIB


async def test_a_stalled_reader_holds_the_command_back_and_nothing_else(begin, pipe):
    def read_all():
        return sum(map(len, iter(lambda: pipe[0].read(MIB), b"")))

    script = f"touch begun; head -c {8 * MIB} /dev/zero; touch done"
    async with local_fleet("n1") as fleet:
        running = await begin(fleet.exec(sh(script), stdout=pipe[1]))
        await appears("begun")
        for _ in range(30):
            assert (await fleet.exec(["true"])).ok
        assert not Path("done").exists()
        pipe[1].close()
        assert await trio.to_thread.run_sync(read_all) == 8 * MIB
        assert (await running.result()).ok


async def test_output_that_nobody_reads_in_time_is_an_error_that_says_so(pipe):
    fill(pipe[1])
    async with local_fleet("n1") as fleet:
        for timeout in (1, 5, 25):  # the command itself must get its turn
            running = fleet.exec(["echo", "lost"], stdout=pipe[1], timeout=timeout)
            error = await failure("EXEC_TIMEOUT", running)
            if error.result.ok:
                break
    assert (error.details["stream"], error.result.node) == ("stdout", "n1")
    assert "dropped" in error.message
    pipe[0].close()
    await processes.until(lambda: not threads_of_streams())


async def test_a_command_can_be_cancelled_although_its_reader_has_stalled(pipe):
    fill(pipe[1])
    async with local_fleet("n1") as fleet:
        async with trio.open_nursery() as nursery:
            argv = sh("echo some; echo $$ >pid; exec yes")
            nursery.start_soon(lambda: fleet.exec(argv, stdout=pipe[1], timeout=None))
            pid = await pid_in("pid")
            nursery.cancel_scope.cancel()
        assert has_ended(pid)
    pipe[0].close()
    await processes.until(lambda: not threads_of_streams())


async def test_what_a_cancelled_command_prints_last_still_arrives():
    argv = sh(f"trap 'echo bye; exit' TERM; {SLEEP} & {UNTIL_ASLEEP}; : >ready; wait")
    async with local_fleet("n1") as fleet:
        with open("out", "wb") as out:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(lambda: fleet.exec(argv, stdout=out, grace=30))
                await appears("ready")
                nursery.cancel_scope.cancel()
        assert Path("out").read_text() == "bye\n"


async def test_a_reader_that_has_gone_gives_the_command_sigpipe(pipe):
    pipe[0].close()
    async with local_fleet("n1") as fleet:
        assert (await fleet.exec(["yes"], stdout=pipe[1])).signal == "SIGPIPE"


async def test_a_tee_that_cannot_be_shown_is_still_captured(capfd, pipe):
    pipe[0].close()
    async with local_fleet("n1") as fleet:
        os.dup2(pipe[1].fileno(), 1)  # capfd restores it
        argv = ["head", "-c", str(4 * MIB), "/dev/zero"]
        result = await fleet.exec(argv, stdout="tee", max_bytes=4 * MIB)
        with open(os.devnull, "wb") as null:
            os.dup2(null.fileno(), 1)
    assert (result.ok, len(result.stdout)) == (True, 4 * MIB)


async def test_a_stream_that_fails_here_is_an_error_with_the_result():
    async with local_fleet("n1") as fleet:
        with open("/dev/full", "wb") as full:
            error = await failure("UNAVAILABLE", fleet.exec(["echo"], stdout=full))
        assert error.details == {"node": "n1", "stream": "stdout", "errno": "ENOSPC"}
        assert error.result.code == 0
        with open("/proc/self/mem", "rb") as unreadable:
            error = await failure("UNAVAILABLE", fleet.exec(["cat"], stdin=unreadable))
        assert error.details == {"node": "n1", "stream": "stdin", "errno": "EIO"}


async def test_a_file_that_was_closed_while_its_command_waited_starts_nothing(begin, gate):
    async with local_fleet("n1", max_running=1) as fleet:
        await begin(fleet.exec(sh(gate.wait)))
        with open("out", "wb") as out:
            waiting = await begin(fleet.exec(["touch", "ran"], stdout=out))
        gate.open()
        await failure("EXEC_SPAWN", waiting.result())
    assert not Path("ran").exists()


async def test_a_path_is_opened_by_the_node(monkeypatch, tmp_path):
    Path("in").write_text("there")
    async with local_fleet("n1") as fleet:
        Path("here").mkdir()
        monkeypatch.chdir("here")
        await fleet.exec(["cat"], stdin=Path("in"), stdout=Path("out"))
    assert (tmp_path / "out").read_text() == "there"


async def test_descriptors_that_cannot_be_relayed_are_refused(pipe):
    async with local_fleet("n1") as fleet:
        for options in ({"pass_fds": [pipe[0]]}, {"daemons": "keep", "stdout": pipe[1]}):
            error = await failure("INVALID_ARGUMENT", fleet.exec(["touch", "ran"], **options))
            assert next(iter(options)) in error.message
        assert (await fleet.exec(["true"], pass_fds=[])).ok
    assert not Path("ran").exists()
