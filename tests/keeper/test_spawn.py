"""How a program is found and started, and what is said when it cannot be."""

import os
from pathlib import Path

import pytest

from support import processes
from support.running import failure, python, sh, state_of


def script(path, text="#!/bin/sh\necho ran\n", mode=0o755):
    path = Path(path).absolute()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode())
    path.chmod(mode)
    return path


async def refused(runner, argv, errno, **options):
    error = await failure("EXEC_SPAWN", runner.exec(argv, **options))
    assert (error.result, error.details["errno"]) == (None, errno)
    assert processes.survivors() == []
    assert (await runner.exec(["true"], cwd="/")).ok
    return error


async def test_a_missing_program_is_a_spawn_error(runner):
    assert "PATH" in (await refused(runner, ["no-such-program"], "ENOENT")).message
    assert "./absent" in (await refused(runner, ["./absent"], "ENOENT")).message
    assert "item of its own" in (await refused(runner, ["git status"], "ENOENT")).message


@pytest.mark.parametrize(
    ("text", "mode", "errno", "hint"),
    [
        ("#!/bin/sh\n", 0o644, "EACCES", "Permission denied"),
        ("echo no first line\n", 0o755, "ENOEXEC", "#!"),
        ("#!/bin/sh\r\n", 0o755, "ENOENT", "interpreter"),
    ],
)
async def test_a_file_that_cannot_run_is_a_spawn_error(runner, text, mode, errno, hint):
    assert hint in (await refused(runner, [script("tool", text, mode)], errno)).message


async def test_a_cwd_that_cannot_be_entered_is_a_spawn_error(runner):
    error = await refused(runner, ["true"], "ENOENT", cwd="/no/such/folder")
    assert error.details["cwd"] == "/no/such/folder"
    await refused(runner, ["true"], "ENOTDIR", cwd=script("file"))


async def test_an_absurd_path_gives_a_short_error(runner):
    error = await refused(runner, ["true"], "ENAMETOOLONG", cwd="/" + "x" * 200_000)
    assert len(error.message) < 5000


async def test_a_host_whose_folder_was_deleted_needs_an_absolute_cwd(runner, tmp_path, monkeypatch):
    (tmp_path / "doomed").mkdir()
    monkeypatch.chdir("doomed")
    (tmp_path / "doomed").rmdir()
    assert "cwd" in (await failure("EXEC_SPAWN", runner.exec(["true"]))).message
    assert (await runner.exec(["true"], cwd=tmp_path)).ok


async def test_the_search_uses_the_commands_path_and_not_the_hosts(runner):
    env = {"PATH": str(script("bin/tool").parent)}
    assert (await runner.exec(["tool"], env=env)).stdout == "ran\n"
    await refused(runner, ["true"], "ENOENT", env=env)
    await refused(runner, ["tool"], "ENOENT")


async def test_the_search_passes_over_what_cannot_run(runner):
    Path("folder/tool").mkdir(parents=True)
    script("plain/tool", mode=0o644)
    script("good/tool")
    assert (await runner.exec(["tool"], env={"PATH": "folder:plain:good"})).stdout == "ran\n"
    await refused(runner, ["tool"], "EACCES", env={"PATH": "folder:plain"})


async def test_a_relative_program_is_found_from_cwd(runner):
    script("inner/tool")
    assert (await runner.exec(["./tool"], cwd="inner")).stdout == "ran\n"
    await refused(runner, ["tool"], "ENOENT", cwd="inner")


async def test_one_string_too_long_names_its_size_and_the_limit(runner):
    limit = 32 * os.sysconf("SC_PAGE_SIZE")
    size = max(200_000, limit)
    message = (await refused(runner, ["true", "x" * size], "E2BIG")).message
    assert f"an argument is {size} bytes" in message
    assert str(limit) in message
    error = await refused(runner, ["true"], "E2BIG", env={"A": "x" * size})
    assert "environment variable" in error.message
    assert (await runner.exec(["true", "x" * (limit - 1)])).ok


async def test_arguments_that_are_too_large_together_name_the_limit(runner):
    error = await refused(runner, ["true", *["x" * 100_000] * 80], "E2BIG")
    assert f"the limit is {os.sysconf('SC_ARG_MAX')}" in error.message


async def test_a_program_that_stays_open_for_writing_is_a_spawn_error(runner):
    tool = script("tool")
    with tool.open("a"):
        assert "open for writing" in (await refused(runner, [tool], "ETXTBSY")).message
    assert (await runner.exec([tool])).ok


async def test_a_program_that_is_closed_during_the_retries_runs(runner, start):
    keeper = int((await runner.exec(sh("echo $PPID"))).stdout)
    tool = script("tool")

    def retrying():
        # A keeper is in the command's folder only while it spawns, and asleep only between tries.
        cwd = Path(f"/proc/{keeper}/cwd")
        return not cwd.samefile("/") and state_of(keeper) == "S" and not cwd.samefile("/")

    # On a loaded machine the retries may be over before we have seen one.
    for _ in range(10):
        with tool.open("a"):
            pending = await start([tool])
            await processes.until(lambda p=pending: retrying() or p.settled.is_set())
        await pending.settled.wait()
        if pending.error is None:
            break
    assert (await pending.result()).stdout == "ran\n"


async def test_a_command_leads_a_session_and_a_group_of_its_own(runner):
    source = "import os; print(os.getpid(), os.getpgrp(), os.getsid(0))"
    pid, group, session = (await runner.exec(python(source))).stdout.split()
    assert pid == group == session


async def test_a_command_has_no_descriptor_but_its_three(runner):
    source = "import os; print([n for n in range(256) if os.path.exists(f'/proc/self/fd/{n}')])"
    with open(os.devnull) as file:
        os.set_inheritable(file.fileno(), True)
        for options in ({}, {"input": "x"}, {"env": {"BIG": "x" * 100_000}}):
            assert (await runner.exec(python(source), **options)).stdout == "[0, 1, 2]\n"


async def test_a_command_starts_with_no_signal_ignored_or_blocked(runner):
    result = await runner.exec(["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"])
    assert [int(mask, 16) for mask in result.stdout.split()[1::2]] == [0, 0]


async def test_a_pipeline_ends_by_sigpipe_although_python_ignores_it(runner):
    loop = "i=0; while [ $((i += 1)) -lt 1000000 ]; do echo x; done; touch outlived"
    result = await runner.exec(sh(f"({loop}) | head -1"))
    assert (result.ok, result.stdout, result.stderr) == (True, "x\n", "")
    assert not Path("outlived").exists()
