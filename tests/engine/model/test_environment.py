"""A command's environment is its caller's, made true."""

import os

import pytest

from supervisor._engine.model.options import make_spec


@pytest.fixture
def here(tmp_path, monkeypatch):
    (tmp_path / "real/sub").mkdir(parents=True)
    (tmp_path / "link").symlink_to("real/sub")
    monkeypatch.setenv("PWD", os.getcwd())
    return os.getcwd()


async def pwd(runner, **options):
    return (await runner.exec(["/usr/bin/printenv", "PWD"], **options)).stdout.strip()


async def test_pwd_names_the_commands_folder(runner, here):
    assert await pwd(runner) == here
    assert await pwd(runner, cwd="./real//sub/") == f"{here}/real/sub"
    assert await pwd(runner, cwd="link") == f"{here}/link"
    assert await pwd(runner, cwd="link/..") == f"{here}/real"
    os.chdir("real")  # which leaves the host's own PWD behind
    assert await pwd(runner) == f"{here}/real"


async def test_a_pwd_that_is_true_or_was_asked_for_stays_and_none_is_added(
    runner, here, monkeypatch
):
    assert await pwd(runner, cwd="real", env={"PWD": "/given"}) == "/given"
    assert await pwd(runner, cwd="real", env={"PWD": None}) == ""
    assert await pwd(runner, cwd="real", inherit_env=False) == ""
    os.chdir("link")
    monkeypatch.setenv("PWD", f"{here}/link")
    assert await pwd(runner) == f"{here}/link"
    monkeypatch.delenv("PWD")
    assert await pwd(runner, cwd="/") == ""


def test_a_tools_command_gets_the_workspace_for_its_callers_pwd(here):
    callers = {b"PWD": b"/"}
    spec = make_spec(["true"], {}, base_cwd=os.fsencode(here), base_env=callers)
    assert (spec.env, callers) == ({b"PWD": os.fsencode(here)}, {b"PWD": b"/"})


async def test_inherited_lines_and_columns_are_those_of_the_commands_terminal(runner, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.delenv("LINES", raising=False)
    argv = ["printenv", "COLUMNS", "LINES"]
    assert (await runner.exec(argv, pty=True, pty_size=(30, 100))).stdout.split() == ["100"]
    assert (await runner.exec(argv)).stdout.split() == ["200"]
