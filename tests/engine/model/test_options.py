"""What a command is given: arguments, folder, environment and input."""

import os
from pathlib import Path

import pytest

from supervisor.exec import open_supervisor
from support import processes
from support.running import failure, python, sh


async def test_arguments_arrive_as_given_with_no_shell(runner):
    arguments = ["a b", "", "$HOME", "*", "; echo no", "é\n", Path("some/path")]
    result = await runner.exec(["printf", "[%s]", *arguments])
    assert result.stdout == "".join(f"[{argument}]" for argument in arguments)
    assert result.argv == ("printf", "[%s]", *map(str, arguments))


async def test_an_argument_need_not_be_utf8(runner):
    name = os.fsdecode(b"caf\xe9")
    result = await runner.exec(("printf", "%s", name), text=False)
    assert (result.stdout, result.argv[2]) == (b"caf\xe9", name)


async def test_arguments_and_environment_may_be_larger_than_a_datagram(runner):
    env = {f"BIG{index}": "e" * 100_000 for index in range(4)}
    argv = [*sh("echo $# ${#4} ${#BIG3}"), "sh", *["a" * 100_000] * 4]
    assert (await runner.exec(argv, env=env)).stdout == "4 100000 100000\n"


@pytest.mark.parametrize(
    "argv",
    ["touch ran", b"touch", Path("touch"), None, {"touch"}, [], [""], ["touch", 1], ["a\0b"]],
    ids=repr,
)
async def test_bad_argv_is_refused(runner, argv):
    error = await failure("INVALID_ARGUMENT", runner.exec(argv))
    assert "argv" in error.message
    assert processes.alive() == []


BAD_VALUES = {
    "cwd": [3, "a\0b"],
    "env": [["A=1"], {"A": 1}, {"A=B": "1"}, {"": "1"}, {"A": "\0"}, {1: "1"}],
    "inherit_env": [None, 0],
    "input": [3, ["line"], "\ud800"],
    "timeout": [0, -1, float("nan"), "1", True],
    "linger": [-1, None, float("inf")],
    "grace": [-1, None, float("nan")],
    "max_bytes": [-1, 1.5, None, True],
    "allow_truncated": ["yes"],
    "text": [None],
    "check": [1],
}


@pytest.mark.parametrize("name", BAD_VALUES)
async def test_a_bad_option_is_refused_by_name_before_anything_runs(runner, name):
    for value in BAD_VALUES[name]:
        error = await failure("INVALID_ARGUMENT", runner.exec(["touch", "ran"], **{name: value}))
        assert name in error.message
    assert processes.alive() == []
    assert not Path("ran").exists()


async def test_a_misspelt_option_suggests_the_near_one(runner):
    error = await failure("INVALID_ARGUMENT", runner.exec(["true"], timout=1))
    assert "Did you mean 'timeout'?" in error.message


@pytest.mark.parametrize(
    "limits", [{"max_running": 0}, {"max_running": None}, {"max_waiting": -1}], ids=str
)
async def test_bad_limits_are_refused(limits):
    await failure("INVALID_ARGUMENT", open_supervisor(**limits).__aenter__())


@pytest.mark.parametrize("timeout", [None, 10**8, 10**400, float("inf")], ids=lambda t: str(t)[:9])
async def test_the_largest_option_values_work(runner, timeout):
    options = {"timeout": timeout, "linger": 1e9, "grace": 1e9, "max_bytes": 10**30}
    assert (await runner.exec(["true"], **options)).ok


async def test_cwd_is_the_hosts_current_folder_or_relative_to_it(runner, tmp_path, monkeypatch):
    async def folder(**options):
        return Path((await runner.exec(["pwd", "-P"], **options)).stdout.strip())

    inner = tmp_path.resolve() / "inner"
    inner.mkdir()
    assert await folder(cwd="inner") == inner
    assert await folder(cwd=inner) == inner
    assert await folder(cwd=None) == inner.parent
    monkeypatch.chdir(inner)
    assert await folder() == inner


async def test_an_idle_keeper_holds_no_folder(runner):
    keeper = int((await runner.exec(sh("echo $PPID"))).stdout)
    assert os.readlink(f"/proc/{keeper}/cwd") == "/"


async def test_env_is_laid_over_the_hosts_and_none_removes(runner, monkeypatch):
    for name in ("KEPT", "CHANGED", "REMOVED"):
        monkeypatch.setenv(name, "host")
    env = {"CHANGED": "new", "REMOVED": None, "ADDED": "a=b", "NEVER_SET": None}
    result = await runner.exec(sh("echo $KEPT $CHANGED ${REMOVED-unset} $ADDED"), env=env)
    assert result.stdout == "host new unset a=b\n"
    assert os.environ["CHANGED"] == os.environ["REMOVED"] == "host"


async def test_the_environment_is_current_and_nothing_carries_over(runner, monkeypatch):
    async def value(**options):
        return (await runner.exec(sh("printf %s ${VALUE-unset}"), **options)).stdout

    assert await value(env={"VALUE": "once"}) == "once"
    assert await value() == "unset"
    monkeypatch.setenv("VALUE", "later")
    assert [await value(), await value()] == ["later", "later"]


async def test_without_inherit_env_there_is_only_what_was_given(runner):
    assert (await runner.exec(["env"])).stdout
    assert (await runner.exec(["env"], inherit_env=False)).stdout == ""
    assert (await runner.exec(["env"], inherit_env=False, env={"A": "1"})).stdout == "A=1\n"


@pytest.mark.parametrize(
    ("given", "read"), [(None, b""), ("", b""), ("é\r\n", "é\r\n".encode()), (b"\0\xff", b"\0\xff")]
)
async def test_input_is_read_to_its_end(runner, given, read):
    assert (await runner.exec(["cat"], input=given, text=False)).stdout == read


async def test_without_input_stdin_is_dev_null(runner):
    await runner.exec(["true"], input="for the last command")
    assert (await runner.exec(["readlink", "/proc/self/fd/0"])).stdout == "/dev/null\n"


async def test_large_input_and_output_do_not_deadlock(runner):
    data = os.urandom(8 << 20)
    result = await runner.exec(["cat"], input=data, text=False, max_bytes=len(data))
    assert result.ok
    assert result.stdout == data


async def test_a_command_may_leave_its_input_unread(runner):
    result = await runner.exec(python("import os; os.close(0); print(1)"), input=bytes(8 << 20))
    assert (result.ok, result.stdout) == (True, "1\n")
