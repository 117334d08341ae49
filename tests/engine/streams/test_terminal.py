"""`pty=True`."""

import sys
from pathlib import Path

from support import processes
from support.running import SLEEP, UNTIL_ASLEEP, python, sh, timed_out


async def read_until(job, ending):
    seen = ""
    while not seen.endswith(ending):
        chunk = await job.read()
        assert chunk, seen
        seen += chunk
    return seen


async def test_pty_gives_a_terminal_of_the_given_size_to_that_command_alone(runner):
    argv = sh("test -t 0 && test -t 1 && test -t 2 && stty size </dev/tty >&2")
    result = await runner.exec(argv, pty=True, pty_size=(30, 100))
    assert (result.ok, result.stdout, result.stderr) == (True, "30 100\r\n", "")
    assert (await runner.exec(argv, pty=True)).stdout == "24 80\r\n"
    assert (await runner.exec(argv)).code == 1


async def test_term_is_set_only_where_the_host_has_none(runner, monkeypatch):
    async def term(**options):
        return (await runner.exec(["printenv", "TERM"], **options)).stdout.strip()

    monkeypatch.setenv("TERM", "vt100")
    assert await term(pty=True) == "vt100"
    monkeypatch.delenv("TERM")
    assert await term(pty=True) == "xterm-256color"
    assert await term() == await term(pty=True, env={"TERM": None}) == ""


async def test_the_last_output_on_a_terminal_is_never_lost(runner):
    for count in (1, 1000, 10_000) * 3:
        result = await runner.exec(["seq", str(count)], pty=True)
        assert result.ok
        assert result.stdout.split("\r\n") == [*map(str, range(1, count + 1)), ""]


async def test_a_command_can_close_its_terminal_and_open_it_again(runner):
    # The keeper has reaped the orphan once it can no longer be signalled.
    script = """
        exec </dev/null >/dev/null 2>&1
        orphan=$(sh -c 'sleep 0.1 >/dev/null & echo $!')
        while kill -0 $orphan; do sleep 0.01; done
        echo again >/dev/tty
    """
    result = await runner.exec(sh(script), pty=True)
    assert (result.ok, result.stdout) == (True, "again\r\n")


async def test_the_last_terminal_output_of_a_job_that_was_held_back_is_read(runner, gate):
    async with runner.start(sh(f"echo first; {gate.wait}; seq 1200"), pty=True, max_bytes=4) as job:
        await job.read_from(0, wait=None)
        gate.open()
        assert (await job.wait()).ok
        assert [line.strip() async for line in job] == ["first", *map(str, range(1, 1201))]


async def test_terminal_input_is_echoed_and_has_an_end(runner):
    assert (await runner.exec(["wc", "-c"], pty=True)).stdout == "0\r\n"
    assert (await runner.exec(["wc", "-c"], pty=True, input="a\nb")).stdout == "a\r\nb3\r\n"


async def test_a_prompt_for_a_secret_can_be_answered_on_a_terminal(runner):
    script = "stty -echo; printf 'Password: ' >/dev/tty; read word </dev/tty; echo ${#word}"
    async with runner.start(sh(script), pty=True) as job:
        await read_until(job, "Password: ")
        await job.write("secret\n")
        assert await job.readline() == "6\r\n"


async def test_a_repl_can_be_driven_on_a_terminal(runner):
    async with runner.start(
        [sys.executable, "-I", "-S", "-q"], pty=True, env={"TERM": "dumb"}
    ) as job:
        await read_until(job, ">>> ")
        await job.write("6 * 7\n")
        await job.wait_for_line("42")
        await job.close_stdin()
        assert (await job.wait()).code == 0


async def test_a_typed_ctrl_c_interrupts(runner):
    async with runner.start(["cat"], pty=True) as job:
        await job.write("\x03")
        assert (await job.wait()).signal == "SIGINT"


async def test_no_process_outlives_a_command_on_a_terminal(runner):
    escape = f"setsid {SLEEP} & {UNTIL_ASLEEP}; echo ready"
    result = await runner.exec(sh(escape), pty=True, linger=0)
    assert processes.survivors() == []
    assert ([process.name for process in result.leftovers], result.output_held) == (["sleep"], True)
    assert (await timed_out(runner, sh(f"{escape}; wait"), pty=True)).stdout == "ready\r\n"


async def test_a_line_of_any_length_arrives_whole(runner):
    lengths = (4093, 4094, 4095, 4096, 0, 6000, 8190, 100_000)
    text = "".join(f"{'é' * (length // 2)}{'x' * (length % 2)}\n" for length in lengths)
    text += "y" * 5000
    result = await runner.exec(sh("cat >got"), pty=True, input=text, errors="replace")
    assert (result.code, Path("got").read_text()) == (0, text)


async def test_a_long_line_from_several_writes_arrives_whole(runner):
    async with runner.start(sh('read line; echo "$line" >got; read rest'), pty=True) as job:
        await job.write("x" * 4094 + "\x15")  # Ctrl-U takes it back, which is no end of the input
        for length in (4000, 94, 1, 1, 1904):
            await job.write("y" * length)
        await job.write("\n\n")
        assert (await job.wait()).code == 0
    assert Path("got").read_text() == "y" * 6000 + "\n"


async def test_a_long_line_reaches_a_program_that_polls(runner, monkeypatch):
    monkeypatch.setattr("supervisor._engine.streams.terminal._READER_WAIT_SECONDS", 0.2)
    source = """
import os, select
data = b""
while not data.endswith(b"\\n") and select.select([0], [], []):
    data += os.read(0, 10_000)
open("got", "wb").write(data)
"""
    await runner.exec(python(source), pty=True, input="x" * 6000 + "\n")
    assert Path("got").read_text() == "x" * 6000 + "\n"


async def test_a_long_line_reaches_a_program_in_raw_mode_unchanged(runner):
    async with runner.start(sh("stty raw -echo; echo; head -c 9001 >got"), pty=True) as job:
        await job.readline()
        await job.write("x" * 9000 + "\n")
        await job.wait()
    assert Path("got").read_text() == "x" * 9000 + "\n"
