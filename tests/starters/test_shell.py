"""The `shell` starter."""

import shlex

import pytest

from starters.bench import SOURCES
from supervisor.runtime import open_runtime
from support.calls import commands
from support.running import SLEEP, UNTIL_ASLEEP, failure, has_ended, python

SERVER = """
import socket, time
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
time.sleep(50)
"""


@pytest.fixture
async def shell(tmp_path):
    async def call(tool, **arguments):
        return await runtime.call(f"shell.{tool}", arguments)

    async with open_runtime(tmp_path) as runtime:
        await runtime.promote("shell", await runtime.stage(SOURCES / "shell.py"))
        yield call


def fields(document, *names):
    return tuple(document[name] for name in names)


async def read_until(shell, name, done):
    """All the output of a job, once `done(output, job)` holds."""
    output, cursor = "", 0
    while True:
        read = await shell("read_job", name=name, cursor=cursor, wait=30)
        output, cursor = output + read["output"], read["cursor"]
        if not read["more"] and done(output, read["job"]):
            return output, read["job"]


def is_over(_, job):
    return not job["running"]


async def test_run_gives_the_code_and_says_what_it_left_out(shell, tmp_path):
    (tmp_path / "sub").mkdir()
    ran = await shell("run", command="cat; pwd >&2; echo end", input="in\n", cwd="sub")
    assert ran["output"] == f"in\n{tmp_path.resolve()}/sub\nend\n"
    assert fields(ran, "ok", "code", "tail", "stopped", "notes") == (True, 0, "", [], [])

    ran = await shell("run", command="seq 200000; echo FATAL; exit 1", head_bytes=4, tail_bytes=6)
    assert fields(ran, "ok", "code", "output", "tail") == (False, 1, "1\n2\n", "FATAL\n")
    assert fields(ran, "total_bytes", "omitted_bytes") == (1288901, 1288891)
    assert "1288891 bytes" in ran["notes"][0]

    parts = ("output", "omitted_bytes", "tail", "lossy")
    for command, size, expected in [
        ("printf ééé", 3, ("ééé", 0, "", False)),
        ("printf éééé", 3, ("é", 4, "é", False)),
        ("printf abc", 0, ("", 3, "", False)),
        (r"printf 'a\377'", 3, ("a\ufffd", 0, "", True)),
    ]:
        ran = await shell("run", command=command, head_bytes=size, tail_bytes=size)
        assert fields(ran, *parts) == expected

    assert (await shell("run", command="--version"))["code"] == 127
    ran = await shell("run", command="kill -KILL $$")
    assert fields(ran, "ok", "ended", "code", "signal") == (False, "signaled", None, "SIGKILL")
    await failure("OUTSIDE_WORKSPACE", shell("run", command="true", cwd=".."))
    await failure("INVALID_ARGUMENT", shell("run", command="true", head_bytes=-1))


async def test_run_says_what_it_stopped_and_how_to_keep_a_server(shell):
    ran = await shell("run", command=f"{SLEEP} & {UNTIL_ASLEEP}; echo $!")
    assert commands() == []
    assert ran["stopped"] == [{"pid": int(ran["output"]), "name": "sleep", "forced": False}]
    assert ran["code"] == 0
    assert "were stopped: sleep" in ran["notes"][0]
    assert "start_job" in ran["notes"][0]

    ran = await shell("run", command=f"trap 'exit 0' TERM; {SLEEP} & wait", timeout=0.1)
    assert commands() == []
    assert fields(ran, "ok", "ended") == (False, "timeout")
    assert "after 0.1 s" in ran["notes"][0]


async def test_a_server_is_started_found_read_and_stopped(shell):
    command = "exec " + shlex.join(python(SERVER))
    job = await shell("start_job", name="web", command=command)
    port, _ = await read_until(shell, "web", lambda output, _: output.endswith("\n"))
    assert await shell("list_jobs") == [job | {"ports": [int(port)]}]
    assert (job["running"], job["command"], has_ended(job["pid"])) == (True, command, False)
    await failure("CONFLICT", shell("start_job", name="web", command="true"))
    assert "'web'" in (await failure("NOT_FOUND", shell("stop_job", name="wb"))).message

    job = await shell("stop_job", name="web")
    assert commands() == []
    assert fields(job, "running", "ended", "signal", "ports") == (False, "stopped", "SIGTERM", [])
    read = await shell("read_job", name="web", max_bytes=4)
    assert fields(read, "output", "cursor", "more") == (port[:4], 4, True)


async def test_a_job_takes_input_and_says_what_it_lost_or_stopped(shell):
    await shell("start_job", name="count", command="wc -c")
    await shell("write_job", name="count", text="abc")
    await shell("write_job", name="count", text="d", close=True)
    output, job = await read_until(shell, "count", is_over)
    assert (output, job["code"], job["notes"]) == ("4\n", 0, [])
    await failure("EXEC_FAILED", shell("write_job", name="count", text="late"))

    await shell("start_job", name="ask", command='read x </dev/tty; echo "got $x"', pty=True)
    await shell("write_job", name="ask", text="yes\n")
    assert (await read_until(shell, "ask", is_over))[0].endswith("got yes\r\n")

    await shell("start_job", name="detached", command=f"{SLEEP} & {UNTIL_ASLEEP}")
    _, job = await read_until(shell, "detached", is_over)
    assert commands() == []
    assert [each["name"] for each in job["stopped"]] == ["sleep"]
    assert "leave out the `&`" in job["notes"][0]

    await shell("start_job", name="flood", command="seq 200000")
    await read_until(shell, "flood", is_over)
    assert (await shell("read_job", name="flood"))["dropped_bytes"] == 1288895 - 2**20
