"""`supervisor exec --ray`, with local agents in place of Ray."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from support import cli, processes
from support.running import SLEEP, has_ended

WITHOUT_RAY = f"""
import sys
sys.path.append({str(Path(__file__).parents[1])!r})
from supervisor import _fleet
from support.local_fleet import in_place_of_ray
_fleet.open_ray_nodes = in_place_of_ray("n1")
"""
ON_A_NODE = ("exec", "--ray", "local", "--lease", "120")


def run(*arguments, **options):
    return cli.run(*ON_A_NODE, *arguments, before=WITHOUT_RAY, **options)


def started(*arguments, **options):
    return cli.started(*ON_A_NODE, *arguments, before=WITHOUT_RAY, **options)


def test_streams_pass_through_as_they_come_and_the_status_is_the_commands():
    Path("script").write_text("echo $NODE; read line; echo $line >&2; exit 7")  # with no #! line
    Path("script").chmod(0o755)
    with started("--node", "n1", "--", "./script", stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == "n1\n"
        process.stdin.write("typed\n")
        process.stdin.flush()
        assert process.wait() == 7  # although its stdin is still open
        assert process.stderr.read() == "typed\n"


def test_json_names_the_node():
    result = json.loads(run("--json", "--input", "-", "--", "cat", input="given").stdout)
    assert (result["node"], result["stdout"]) == ("n1", "given")


@pytest.mark.parametrize(
    ("status", "arguments"),
    [
        (127, ["--", "no-such-program"]),
        (124, ["--timeout", "0.05", "--", *SLEEP.split()]),
        (125, ["--node", "n2", "--", "true"]),
    ],
    ids=["missing", "timeout", "unknown-node"],
)
def test_a_failure_has_the_status_that_it_has_locally(status, arguments):
    assert run(*arguments, status=status).stderr.startswith("error: ")


@pytest.mark.parametrize(
    "arguments",
    [
        ["--max-bytes", "20", "--tail-bytes", "10", "--", "seq", "1000"],
        ["--pty", "--pty-size", "10", "33", "--", "stty", "size"],
    ],
    ids=["tail", "pty"],
)
def test_captured_output_is_shown_as_it_is_locally(arguments):
    local, remote = cli.run("exec", *arguments), run(*arguments)
    assert (remote.stdout, remote.stderr) == (local.stdout, local.stderr)


def test_a_slow_reader_gets_all_of_a_long_captured_output():
    script = "touch begun; head -c 20000000 /dev/zero; touch done"
    with started("--idle-timeout", "50", "--", "sh", "-c", script) as process:
        processes.block_until(Path("begun").exists)
        assert len(process.stdout.read(1_000_000)) == 1_000_000
        assert not Path("done").exists()
        assert len(process.stdout.read()) == 19_000_000
        assert process.wait() == 0


@pytest.mark.parametrize("options", [[], ["--idle-timeout", "50"]], ids=["direct", "captured"])
def test_a_reader_that_leaves_ends_the_command_in_silence(options):
    with started(*options, "--", "yes") as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (128 + signal.SIGPIPE, "")


def test_a_signal_stops_the_tree_there_before_we_exit_and_its_last_words_arrive():
    script = f"(trap '' TERM; sh -c 'echo $PPID'; exec {SLEEP}) & wait"
    with started("--", "sh", "-c", f"trap 'echo bye; exit' TERM; {script}") as process:
        pid = int(process.stdout.readline())
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "bye\n"
        assert process.wait() == 128 + signal.SIGINT
        assert has_ended(pid)
        assert process.stderr.read() == ""


@pytest.mark.parametrize("options", [["--node", "n1"], ["--ray", "local", "--foreground"]])
def test_options_that_do_not_go_together_are_a_usage_error(options):
    assert "--ray" in cli.run("exec", *options, "--", "true", status=2).stderr


def test_without_ray_nothing_of_the_fleet_is_imported():
    modules = cli.run("exec", "--", "true", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "supervisor.cli._relay" in modules.stderr
    assert "supervisor._fleet" not in modules.stderr
