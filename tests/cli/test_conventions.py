"""What all commands share: usage, where they work, and their streams."""

import os
import re
from pathlib import Path

import click
import pytest

from supervisor._version import VERSION
from supervisor.cli._app import _supervisor
from support import cli


def test_version_and_help():
    assert cli.run("--version").stdout == f"supervisor {VERSION}\n"
    listed = set(re.findall(r"^  ([a-z]+) ", cli.run("--help").stdout, re.MULTILINE))
    assert listed >= {"exec", "call", "promote", "status", "serve", "shutdown"}


def test_every_command_takes_the_shared_options():
    context = click.Context(_supervisor)
    for name in _supervisor.list_commands(context):
        command = _supervisor.get_command(context, name)
        for each in command.commands.values() if isinstance(command, click.Group) else [command]:
            flags = {flag for parameter in each.params for flag in parameter.opts}
            assert flags >= {"--json", "--workspace", "--state"}, name


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["stauts"], "Did you mean 'status'?"),
        (["rollback"], "NAME"),
        (["logs", "--follow"], "never ends"),
        (["promote", "app@abc", "--name", "other"], "--name goes with a FILE"),
    ],
)
def test_a_usage_error_is_a_document_too(arguments, advice):
    assert advice in cli.refusal("INVALID_ARGUMENT", *arguments, status=2)["message"]


def test_without_json_a_usage_error_goes_to_stderr():
    done = cli.run("status", "--bogus", status=2)
    assert (done.stdout, "--bogus" in done.stderr) == ("", True)


def test_the_workspace_is_the_git_root_and_flags_outrank_the_environment(workspace, tmp_path):
    def where(*flags, **options):
        status = cli.document("status", *flags, **options)
        return Path(status["workspace"]), Path(status["state_dir"])

    os.makedirs("deep/down")
    root, state = where(cwd="deep/down")
    assert root == workspace
    assert state.is_relative_to(os.environ["XDG_STATE_HOME"])
    env = {"SUPERVISOR_STATE": str(tmp_path / "a")}
    assert where("--workspace", "deep", env=env) == (workspace / "deep", tmp_path / "a")
    assert where("--state", "../b", env=env) == (workspace, tmp_path / "b")
    assert str(tmp_path / "c") in cli.run("--state", "../c", "status").stdout
    cli.refusal("NOT_FOUND", "status", "--workspace", "missing")


def test_closed_streams_act_as_empty_ones():
    closing = ("sh", "-c", '"$@" <&- >&- 2>&-', "sh")
    cli.run("status", under=closing)
    cli.run("exec", "--", "sh", "-c", "cat && echo out && echo err >&2 && touch ran", under=closing)
    assert Path("ran").exists()


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_full_stdout_is_reported_once(flags):
    with open("/dev/full", "w") as full:
        [line] = cli.run("status", *flags, stdout=full, status=1).stderr.splitlines()
    assert "No space left" in line
