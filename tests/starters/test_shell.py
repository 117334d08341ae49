"""The `shell` starter."""

import contextlib
import shlex
import uuid

import pytest
import trio

from starters.bench import Repo, Shims, draft, import_starter
from supervisor.runtime import open_runtime
from support import cli, processes
from support.calls import commands
from support.cli import connect
from support.running import (
    FLOOD,
    SLEEP,
    UNTIL_ASLEEP,
    Gate,
    failure,
    has_ended,
    in_a_task,
    python,
)

SERVER = """
import socket, time
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
time.sleep(50)
"""
AUTHOR = "[user]\nname = Ada\nemail = ada@example.invalid\n"
TWO_BARS = r"printf '\r%s%%' $(seq 9000); printf '\nwarning\r\n'; printf '%s%%\r' $(seq 9000)"


@pytest.fixture(scope="module")
def shell_draft(tmp_path_factory):
    return draft("shell", tmp_path_factory.mktemp("drafts"))


@pytest.fixture
async def shell(tmp_path, shell_draft):
    async def call(tool, **arguments):
        return await runtime.call(f"shell.{tool}", arguments)

    async with open_runtime(tmp_path) as runtime:
        await runtime.promote("shell", await runtime.stage(shell_draft))
        yield call


@pytest.fixture(scope="module")
def output_class():
    """No real command can choose how its output is cut into reads."""
    return import_starter("shell").output.Output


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


async def job_output(shell, command, **options):
    await shell("start_job", name="job", command=command, **options)
    return (await read_until(shell, "job", is_over))[0]


@pytest.fixture
def gate(tmp_path):
    with contextlib.closing(Gate(tmp_path / "gate")) as gate:
        yield gate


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


async def test_nothing_waits_for_a_person_and_a_script_can_still_choose(
    shell, tmp_path, home, monkeypatch
):
    repo = Repo.create(tmp_path / "repo")
    for subject in ("first", "second"):
        repo.commit({"a": subject}, subject)
    person = tmp_path / "person"
    person.write_text(f"#!/bin/sh\ntouch {tmp_path}/asked\n")
    person.chmod(0o755)
    (home / ".gitconfig").write_text(
        f"{AUTHOR}[core]\neditor = {person}\npager = {person}\naskPass = {person}\n"
        f"[sequence]\neditor = {person}\n"
    )
    for name in ("EDITOR", "VISUAL", "PAGER", "SSH_ASKPASS"):
        monkeypatch.setenv(name, str(person))
    for name in ("EDITOR", "SEQUENCE_EDITOR", "PAGER", "ASKPASS"):
        monkeypatch.setenv(f"GIT_{name}", str(person))
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", f"'core.editor={person}'")

    for command in ("git commit --amend", "git rebase -i HEAD~", 'eval "${VISUAL:-$EDITOR} a"'):
        ran = await shell("run", command=command, cwd="repo")
        assert not ran["ok"]
        assert "No editor can open here" in ran["output"]
    ran = await shell("run", command="git credential fill", input="url=https://example.invalid\n")
    assert "terminal prompts disabled" in ran["output"]
    await shell("run", command="$SSH_ASKPASS; $PAGER")
    assert "No editor" in await job_output(shell, "git commit --amend", cwd="repo")
    assert "second" in await job_output(shell, "git log", cwd="repo", pty=True)
    assert not (tmp_path / "asked").exists()

    for subject, command in [
        ("one", "EDITOR='sed -i 1cone' git commit --amend"),
        ("two", "GIT_EDITOR='sed -i 1ctwo' git commit --amend"),
        ("three", "VISUAL='sed -i 1cthree' git commit --amend"),
        ("three", "GIT_EDITOR=true git rebase -i HEAD~"),
        ("three", "EDITOR=true git rebase -i HEAD~"),
        ("first", "GIT_SEQUENCE_EDITOR='sed -i s/^pick/drop/' git rebase -i HEAD~"),
    ]:
        assert (await shell("run", command=command, cwd="repo"))["ok"]
        assert repo.git("log", "-1", "--format=%s") == subject
    await job_output(shell, "git commit --amend", cwd="repo", pty=True)
    assert (tmp_path / "asked").exists()


async def test_git_config_reports_the_users_own_values(shell, tmp_path):
    Repo.create(tmp_path / "repo")
    for key in ("core.editor", "sequence.editor", "core.pager", "core.askPass"):
        command = f"git config {key}; echo $?; git config {key} nano; git config {key}"
        assert (await shell("run", command=command, cwd="repo"))["output"] == "1\nnano\n"


async def test_an_automatic_gc_finishes_and_the_callers_git_settings_stay(
    shell, tmp_path, home, monkeypatch
):
    repo = Repo.create(tmp_path / "repo")
    for content in ("one", "two"):
        repo.commit({"a": content})
        repo.git("repack", "--quiet")
    (home / ".gitconfig").write_text(f"{AUTHOR}[gc]\nautoDetach = true\n")
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", "gc.autoPackLimit")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", "1")
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", "'user.name=Grace'")
    command = "git commit -q --allow-empty -m three && echo .git/objects/pack/*.pack"
    ran = await shell("run", command=command, cwd="repo")
    assert (ran["ok"], ran["output"].count(".pack"), ran["stopped"]) == (True, 1, [])
    assert repo.git("log", "-1", "--format=%an") == "Grace"


@pytest.mark.parametrize("name", ["bash", "sh"])
async def test_a_script_is_on_no_command_line_and_runs_as_with_dash_c(
    shell, tmp_path, monkeypatch, name
):
    shims = Shims(tmp_path / "bin")
    for program in (name, "cat", "env", "ls"):
        shims.add(program)
    monkeypatch.setenv("PATH", str(shims.folder))
    marker = uuid.uuid4().hex
    command = f"cat /proc/$$/cmdline; env; : {marker}"
    assert marker not in (await shell("run", command=command))["output"]
    assert marker not in await job_output(shell, command)
    assert (await shell("list_jobs"))[0]["command"] == command

    zero = str(shims.folder / "bash") if name == "bash" else "/bin/sh"
    long = "é" * 100_000
    for command, output, code in [
        ("", "", 0),
        ('echo "$0" $#; exit 7', f"{zero} 0\n", 7),
        ("cat <<'END'\n$a \\\nEND\n", "$a \\\n", 0),
        ("ls /proc/self/fd; :", "0\n1\n2\n3\n", 0),  # 3 is the folder that it lists
        ("[ -c /dev/stdin ] && echo null", "null\n", 0),
        (f"cat <<END\n{long}\nEND", f"{long}\n", 0),
    ]:
        ran = await shell("run", command=command, head_bytes=2**20)
        assert fields(ran, "output", "code") == (output, code)
    ran = await shell("run", command="echo one\n\n)")
    assert (ran["output"][:4], ran["code"]) == ("one\n", 2)
    assert " 3: " in ran["output"]
    ran = await shell("run", command=f"cd . && SIGNAL=KILL {name} -c 'kill -$SIGNAL $$'")
    assert fields(ran, "ended", "signal") == ("signaled", "SIGKILL")
    await failure("INVALID_ARGUMENT", shell("run", command="echo \0"))


async def test_a_syntax_error_quotes_only_what_the_user_wrote(shell):
    for command, complaint in [
        ("if true", "unexpected end of file"),
        ("cd . && while true", "unexpected end of file"),
        ("for x in 'a b'", "unexpected end of file"),
        ("done", "`done'"),
        ("esac", "`esac'"),
    ]:
        ran = await shell("run", command=command)
        assert ran["code"] == 2
        assert complaint in ran["output"]
        assert "command -v" not in ran["output"]


async def test_a_redrawn_line_counts_once_and_crlf_is_no_redraw(shell):
    shown = "9000%\nwarning\r\n9000%\r"
    ran = await shell("run", command=TWO_BARS, head_bytes=16, tail_bytes=16)
    assert fields(ran, "output", "omitted_bytes", "total_bytes") == (shown, 0, 105796)
    assert f"without {105796 - len(shown)} earlier bytes" in ran["notes"][0]

    await job_output(shell, TWO_BARS)
    read = await shell("read_job", name="job")
    assert fields(read, "output", "cursor", "more") == (shown, 105796, False)
    assert read["job"]["notes"] == ran["notes"]

    ran = await shell("run", command=r"printf 'a\r\nb\r\r\nc\r'")
    assert fields(ran, "output", "notes") == ("a\r\nb\r\r\nc\r", [])
    # Each of these lines is longer than a read, and than both limits.
    command = r"printf '\r%9s' $(seq 300000); printf '\rdone\n%3000000s\n' new"
    ran = await shell("run", command=command, head_bytes=5, tail_bytes=4)
    assert fields(ran, "output", "omitted_bytes", "tail") == ("done\n", 2999997, "new\n")


async def test_text_from_a_crlf_file_is_not_taken_for_a_redraw(shell, tmp_path):
    (tmp_path / "crlf").write_bytes(b"a,b\r\nc,d\r\ne,f\r\n")
    script = """
        git diff --color --no-index /dev/null crlf
        grep --color=always 'b.' crlf
        echo "got [$(head -1 crlf)]"
        awk -F, '{print $2, $1}' crlf
        paste crlf crlf crlf
        echo $(cat crlf)
        printf '[%s] ' $(cat crlf)
    """
    ran = await shell("run", command=f"({script}) | tee written")
    written = (tmp_path / "written").read_bytes().decode()
    assert fields(ran, "output", "notes") == (written, [])
    assert await job_output(shell, "cat written") == written


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        (b"\r  0%|  |\r100%|##|\n", b"100%|##|\n"),
        (b"\r  0     0\r 50   512\r100  1024\r\n", b"100  1024\r\n"),
        (b"Objects: 1\rObjects: 2\rObjects: 2, done.\n", b"Objects: 2, done.\n"),
        (b"Starting\r  1%\r  2%\r", b"  2%\r"),
        (b"\x1b[?25l  1\r  2\r  3\r\x1b[?25h\n", b"  3\r\x1b[?25h\n"),
        (b"working\r\x1b[Kdone\n", b"\x1b[Kdone\n"),
        (b"\x1b[2K\ra\x1b[2K\rb\n", b"b\n"),
        (b"old\rnew\n", None),
        (b"a\r\x1b[m\x1b[K\r\x1b(B\r\x1b]8;;\x1b\\\n", None),
        (b"a\r b\r c\r d\r e\r f\r g\r h\r i\r j\r k\r l\r m\r n\r o\n", None),
    ],
)
def test_what_is_shown_does_not_depend_on_how_the_output_is_cut(output_class, written, shown):
    for size in range(1, len(written) + 1):
        output = output_class(100, 0)
        for start in range(0, len(written), size):
            output.add(written[start : start + size])
        output.flush()
        assert output.head == (shown or written)


async def test_a_very_long_line_of_joined_crlf_values_is_all_counted(shell):
    ran = await shell("run", command=r"printf '%s\r ' $(seq 400000)", head_bytes=6, tail_bytes=0)
    assert fields(ran, "output", "omitted_bytes") == ("1\r 2\r ", ran["total_bytes"] - 6)


async def test_a_writer_that_is_behind_the_shell_may_finish(shell, tmp_path):
    # It starts once the shell is gone, and takes over a second however fast the machine is.
    script = (
        "exec > >(while kill -0 $$ 2>&-; do :; done; "
        "while read line; do sleep 0.05; echo $line; done {}); seq 25"
    )
    lines = "".join(f"{number}\n" for number in range(1, 26))
    await shell("start_job", name="job", command=script.format(">log"))
    ran = await shell("run", command=script.format(""))
    assert fields(ran, "output", "stopped", "notes") == (lines, [], [])
    _, job = await read_until(shell, "job", is_over)
    assert ((tmp_path / "log").read_text(), job["stopped"]) == (lines, [])


async def test_a_writer_that_never_finishes_is_stopped(shell):
    for timeout in (0.3, 3, 30):  # a loaded machine may not get to the shell's exit in time
        ran = await shell("run", command=f"{FLOOD} &", timeout=timeout)
        assert commands() == []
        if ran["ended"] != "timeout":
            break
    assert fields(ran, "ended", "code") == ("exited", 0)
    assert "were stopped" in ran["notes"][0]


async def test_runs_wait_for_room_and_share_none_with_jobs(shell, tmp_path, gate):
    async with trio.open_nursery() as nursery:
        command = f"echo >>started; {gate.wait}"
        runs = [await in_a_task(nursery, shell("run", command=command)) for _ in range(66)]
        started = tmp_path / "started"
        await processes.until(lambda: started.exists() and started.stat().st_size == 64)
        await shell("start_job", name="0", command=SLEEP)
        gate.open(66)
        assert [(await run.result())["ok"] for run in runs] == [True] * 66

    for number in range(1, 64):
        await shell("start_job", name=str(number), command=SLEEP)
    await failure("BUSY", shell("start_job", name="one more", command=SLEEP))
    ran = await shell("run", command=TWO_BARS)
    assert fields(ran, "ok", "output") == (True, "9000%\nwarning\r\n9000%\r")


def test_run_reports_its_latest_line_while_it_runs(tmp_path, monkeypatch, gate, shell_draft):
    async def on_progress(progress):
        if progress.message.endswith(" s: linking"):
            gate.open()

    monkeypatch.chdir(tmp_path)
    command = f"echo compiling; echo linking; {gate.wait}"
    with cli.serving(), connect(cli.here()) as client:
        cli.run("promote", shell_draft)
        params = cli.call_params("shell.run", command=command)
        answer = client.request("call", on_progress, **params)
    assert answer["value"]["ok"]
