"""Streams that lead elsewhere than to the result, and further descriptors."""

import io
import os
import signal
import subprocess
from pathlib import Path

import pytest

from supervisor._keeper.messages import MAX_PASSED
from supervisor.exec import blocking, open_supervisor
from support import hosts
from support.running import FLOOD, SLEEP, appears, failure, sh, start_in

BOTH = sh("echo out; echo err >&2")


async def test_paths_are_read_and_emptied_by_the_command_itself(runner):
    Path("in").write_text("new\n")
    Path("out").write_text("old and longer")
    Path("inner").mkdir()
    script = 'cat; echo "$(readlink /proc/$$/fd/1)" >&2'
    result = await runner.exec(sh(script), stdin=Path("in"), stdout=Path("out"), cwd="inner")
    assert (Path("out").read_text(), result.stderr) == ("new\n", f"{Path.cwd()}/out\n")
    assert (result.ok, result.stdout, result.uncaptured) == (True, "", ("stdout",))
    assert "uncaptured=('stdout',)" in repr(result)
    assert "stdout=" not in repr(result)


@pytest.mark.parametrize("options", [{"stderr": Path("log")}, {"merge_stderr": True}])
async def test_both_outputs_can_share_a_file_whatever_their_size(runner, options):
    result = await runner.exec(BOTH, stdout=Path("log"), max_bytes=1, **options)
    assert (result.ok, result.uncaptured) == (True, ("stdout", "stderr"))
    assert Path("log").read_text() == "out\nerr\n"


async def test_null_discards_a_stream_and_leaves_the_other_captured(runner):
    result = await runner.exec(BOTH, stdin="null", stdout="null", stderr="capture")
    assert (result.stdout, result.stderr, result.uncaptured) == ("", "err\n", ("stdout",))
    assert (await runner.exec(BOTH, stdout="capture")).uncaptured == ()


def test_an_open_file_is_flushed_continued_and_left_open():
    with open("log", "w") as log, blocking.open_supervisor() as runner:
        log.write("first\n")
        runner.exec(BOTH, stdout=log, stderr=log.fileno())
        runner.exec(["echo", "again"], stdout=Path("other"))
        log.write("last\n")
    assert Path("log").read_text() == "first\nout\nerr\nlast\n"


@pytest.mark.parametrize(
    ("argv", "options", "code"),
    [
        (["no-such-program"], {}, "EXEC_SPAWN"),
        (["./no-such-program"], {}, "EXEC_SPAWN"),
        (["/"], {}, "EXEC_SPAWN"),
        (["true"], {"spill": "./kept"}, "INVALID_ARGUMENT"),
        (["true"], {"cwd": "nowhere"}, "EXEC_SPAWN"),
        (["true"], {"stdin": Path("missing")}, "EXEC_SPAWN"),
        (["true"], {"stdin": Path()}, "EXEC_SPAWN"),
        (["sort"], {"stdin": Path("./kept")}, "INVALID_ARGUMENT"),
    ],
)
async def test_a_command_that_does_not_start_leaves_its_files_as_they_were(
    runner, argv, options, code
):
    Path("kept").write_text("precious")
    await failure(code, runner.exec(argv, stdout=Path("kept"), stderr=Path("new"), **options))
    assert (Path("kept").read_text(), Path("new").exists()) == ("precious", False)


async def test_a_fifo_is_waited_for_without_holding_up_other_commands(runner, start):
    os.mkfifo("fifo")
    for first, second in (("stdin", "stdout"), ("stdout", "stdin")):
        argvs = {"stdin": ["cat"], "stdout": ["echo", "through"]}
        early = await start(argvs[first], **{first: Path("fifo")})
        assert (await runner.exec(["true"])).ok
        late = await runner.exec(argvs[second], **{second: Path("fifo")})
        assert (await early.result()).stdout + late.stdout == "through\n"
    await (await start(["touch", "ran"], stdin=Path("fifo"))).cancel()
    assert not Path("ran").exists()


async def test_passed_descriptors_keep_their_numbers_and_no_other_gets_through(runner):
    await runner.exec(["true"])
    pipes = [os.pipe() for _ in range(MAX_PASSED)]
    # In this order, many a number is that of a later descriptor as the keeper has received it.
    writers = [writer for _, writer in reversed(pipes)]
    script = 'for fd; do echo "$fd" >"/proc/$$/fd/$fd"; done; ls /proc/$$/fd'
    result = await runner.exec([*sh(script), "sh", *map(str, writers)], pass_fds=writers)
    await failure("INVALID_ARGUMENT", runner.exec(["true"], pass_fds=[*writers, pipes[0][0]]))
    assert sorted(map(int, result.stdout.split())) == [0, 1, 2, *sorted(writers)]
    for reader, writer in pipes:
        os.close(writer)
        with open(reader) as pipe:
            assert pipe.read() == f"{writer}\n"


async def test_a_descriptor_that_is_closed_while_its_command_waits_is_not_mistaken(gate, nursery):
    async with open_supervisor(max_running=1) as runner:
        await start_in(nursery, runner, sh(gate.wait))
        with open("meant", "w") as meant, open("other", "w") as other:
            waiting = await start_in(nursery, runner, ["echo", "secret"], stdout=meant)
            os.dup2(other.fileno(), meant.fileno())
            gate.open()
            await failure("EXEC_SPAWN", waiting.result())
    assert Path("other").read_text() == ""


@pytest.mark.parametrize(
    "options",
    [
        {"stdout": "out.log"},
        {"stdin": "tee"},
        {"stdin": b"data"},
        {"stdout": subprocess.PIPE},
        {"stdout": True},
        {"stdout": 999},
        {"stdout": io.StringIO()},
        {"stdin": "null", "input": ""},
        {"stderr": "null", "merge_stderr": True},
        {"stdout": Path("a"), "pty": True},
        {"stdin": "null", "pty": True},
        {"stdout": "null", "idle_timeout": 1},
        {"stdout": "null", "merge_stderr": True, "spill": "a"},
        {"stdout": Path("a"), "spill": "a"},
        {"pass_fds": [1]},
        {"pass_fds": [999]},
        {"pass_fds": 3},
        {"encoding": "hex"},
        {"encoding": "idna"},
        {"encoding": "no-such"},
        {"encoding": "latin-1", "text": False},
        {"encoding": "ascii", "input": "é"},
        {"stop_signal": "TERM"},
    ],
    ids=lambda options: "-".join(options),
)
async def test_a_bad_or_contradictory_option_runs_nothing(runner, options):
    await failure("INVALID_ARGUMENT", runner.exec(["touch", "ran"], **options))
    assert os.listdir() == []


async def test_a_file_that_is_open_the_wrong_way_is_refused(runner):
    with open("file", "w") as writing, open("file") as reading:
        await failure("INVALID_ARGUMENT", runner.exec(["true"], stdin=writing))
        await failure("INVALID_ARGUMENT", runner.exec(["true"], stdout=reading))


def test_inherit_and_tee_reach_the_hosts_own_streams_in_order():
    body = """
        print("first")
        inherited = blocking.run(["head", "-c", "3"], stdin="inherit", stdout="inherit")
        shown = asyncio.run(aio.run(["sh", "-c", "seq 50000; echo err >&2"], stdout="tee"))
        print(inherited.uncaptured, shown.uncaptured, len(shown.stdout.split()), shown.stderr)
    """
    with hosts.started(hosts.plain_program(body), stdin=subprocess.PIPE) as host:
        stdout, stderr = host.communicate("in\nunread")
    numbers = "".join(f"{n + 1}\n" for n in range(50000))
    assert (stdout, stderr) == (f"first\nin\n{numbers}('stdout',) () 50000 err\n\n", "")


def test_a_tee_that_nobody_reads_holds_back_only_its_command_and_cannot_outlast_the_timeout():
    body = f"""
        from supervisor._engine.pool import file_waits

        file_waits._MIN_WAIT_SECONDS = 0.1
        unread = os.pipe()
        os.dup2(unread[1], 2)
        async with trio.open_nursery() as nursery:
            flood = await start_in(
                nursery, runner, sh("{FLOOD} >&2"), stderr="tee", tail_bytes=1, timeout=0.5
            )
            print((await runner.exec(["true"])).ok)
            error = await failure("EXEC_TIMEOUT", flood.result())
        print(error.result.stderr_bytes < 5_000_000, "was not being read" in error.message)
    """
    assert hosts.run(hosts.program(body)).split() == ["True", "True", "True"]


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "shift_jis"])
async def test_text_goes_in_and_out_in_its_encoding(runner, encoding):
    text = ("é" if encoding == "latin-1" else "日本a") * 30_000
    size = len(text.encode(encoding))
    result = await runner.exec(["cat"], input=text, encoding=encoding, max_bytes=size)
    assert (result.ok, result.stdout, result.stdout_bytes) == (True, text, size)
    ends = await runner.exec(["cat"], input=text, encoding=encoding, max_bytes=7, tail_bytes=11)
    assert (ends.truncated, ends.invalid_utf8) == (True, False)
    assert ends.stdout and text.startswith(ends.stdout)
    assert ends.stdout_tail and text.endswith(ends.stdout_tail)


@pytest.mark.parametrize("output", [r"a\377b", r"a\223"])
async def test_bytes_that_are_not_of_the_encoding_are_reported(runner, output):
    error = await failure("EXEC_INVALID_UTF8", runner.exec(["printf", output], encoding="sjis"))
    assert (error.result.stdout, "SHIFT_JIS" in error.message) == ("a", True)
    result = await runner.exec(["printf", output], encoding="sjis", errors="replace")
    assert (result.stdout[:2], result.invalid_utf8) == ("a\ufffd", True)


@pytest.mark.parametrize("name", ["SIGHUP", signal.SIGHUP])
async def test_the_stop_signal_takes_the_place_of_sigterm(start, name):
    script = f"trap ': >hup; exit' HUP; trap ': >term; exit' TERM; {SLEEP} & : >ready; wait"
    pending = await start(sh(script), stop_signal=name)
    await appears("ready")
    await pending.cancel()
    assert (sorted(os.listdir()), pending.survivors) == (["hup", "ready"], [])


async def test_utf16_with_no_byte_order_mark_is_read_as_python_reads_it(runner):
    data = "hello".encode("utf-16")[2:]
    assert (await runner.exec(["cat"], input=data, encoding="utf-16")).stdout == "hello"


async def test_a_fifo_ends_when_its_writer_closes_it(runner):
    os.mkfifo("fifo")
    async with runner.start(["cat", "fifo"]) as reader:
        writer = runner.start(sh(f"exec {SLEEP} >&- 2>&-"), stdout=Path("fifo"))
        async with writer:
            assert (await reader.wait()).ok
