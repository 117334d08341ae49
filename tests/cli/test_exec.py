"""`supervisor exec`."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from support import cli, processes
from support.running import FLOOD, SLEEP, UNTIL_ASLEEP, sh


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["--", *sh("exit 7")], 7, ""),
        (["--check", "--", *sh("exit 7")], 7, "EXEC_FAILED"),
        (["--", *sh("kill -USR1 $$")], 128 + signal.SIGUSR1, ""),
        (["--timeout", "50ms", "--", *sh(SLEEP)], 124, "EXEC_TIMEOUT"),
        (["--max-bytes", "1KiB", "--", *sh(FLOOD)], 125, "EXEC_OUTPUT_LIMIT"),
        (["--cwd", "missing", "--", "true"], 125, "EXEC_SPAWN"),
        (["--", "/dev/null"], 126, "EXEC_SPAWN"),
        (["--", "./missing"], 127, "EXEC_SPAWN"),
        (["--timeout", "soon", "--", "true"], 2, "500ms"),
    ],
)
def test_exec_has_the_exit_statuses_of_coreutils_timeout(arguments, status, complaint):
    stderr = cli.run("exec", *arguments, status=status).stderr
    assert processes.alive() == []
    assert complaint in stderr if complaint else stderr == ""


@pytest.mark.parametrize("limit", [[], ["--max-bytes", "1MB"]])
def test_input_and_output_pass_through_while_the_command_runs(limit):
    script = r'while read line; do echo "out $line"; printf "\377$line\n" >&2; done'
    with cli.started("exec", *limit, "--", *sh(script), stdin=subprocess.PIPE, text=False) as run:
        for word in (b"one\n", b"two\n"):
            run.stdin.write(word)
            run.stdin.flush()
            assert run.stdout.readline() == b"out " + word
            assert run.stderr.readline() == b"\xff" + word
        cli.finish(run)


def test_no_limit_applies_unless_given_and_options_after_the_command_are_its_own():
    done = cli.run("exec", "sh", "-c", 'echo "$0"; head -c 3000000 /dev/zero', "--json")
    assert done.stdout == "--json\n" + "\0" * 3000000
    assert os.listdir(os.environ["XDG_STATE_HOME"]) == []


def test_exec_reports_truncated_output_and_stopped_leftovers():
    done = cli.run("exec", "--linger", "0", "--", *sh(f"setsid {SLEEP} & {UNTIL_ASLEEP}"))
    assert processes.alive() == []
    assert "stopped what it left running: sleep" in done.stderr
    flags = ["--max-bytes", "3", "--allow-truncated"]
    done = cli.run("exec", *flags, "--", *sh(f"echo abcdef; exec {SLEEP}"), status=143)
    assert (done.stdout, "cut at --max-bytes" in done.stderr) == ("abc", True)


def test_json_is_the_result_whatever_the_command_exits_with(tmp_path):
    script = 'cat; echo "$SET ${HOME-unset} $PWD" >&2; exit 3'
    flags = ["--input", "-", "--env", "SET=a=b", "--unset", "HOME", "--cwd", tmp_path]
    result = cli.document("exec", *flags, "--", *sh(script), input="given")
    assert (result["ok"], result["ended"], result["code"]) == (False, "exited", 3)
    assert (result["stdout"], result["stderr"]) == ("given", f"a=b unset {tmp_path}\n")


def test_json_has_the_default_limit_and_its_error_carries_the_result():
    result = cli.refusal("EXEC_OUTPUT_LIMIT", "exec", "--", *sh(FLOOD))["result"]
    assert (result["ended"], len(result["stdout"])) == ("output_limit", 2**20)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_exec_ends_its_command_before_it_exits(number):
    script = f"trap 'echo trapped; exit' TERM; setsid {SLEEP} & {UNTIL_ASLEEP}; echo ready; wait"
    with cli.started("exec", "--grace", "40", "--", *sh(script)) as run:
        assert run.stdout.readline() == "ready\n"
        run.send_signal(number)
        run.wait()
        assert processes.alive() == []
        done = cli.finish(run, 128 + number)
    assert (done.stdout, done.stderr) == ("trapped\n", "")


def test_a_signal_still_gives_one_document_and_force_follows_the_grace():
    with cli.started(
        "exec", "--json", "--grace", "0", "--", *sh(f"trap '' TERM; {cli.STAY}")
    ) as run:
        cli.wait_for_file("running")
        run.terminate()
        error = json.loads(cli.finish(run, 143).stdout)["error"]
    assert processes.alive() == []
    assert (error["code"], error["result"]["signal"]) == ("EXEC_DISPOSED", "SIGKILL")


@pytest.mark.parametrize("limit", [[], ["--max-bytes", "20MB"]])
def test_a_reader_that_leaves_ends_the_command(limit):
    script = "timeout --foreground 50 sh -c 'while echo y; do sleep 0.01; done'; exit $?"
    with cli.started("exec", *limit, "--", *sh(script)) as run:
        assert run.stdout.readline() == "y\n"
        run.stdout.close()
        assert run.wait() == 128 + signal.SIGPIPE
    assert processes.alive() == []


def test_output_that_cannot_be_passed_on_is_a_failure_with_its_cause():
    with Path("/dev/full").open("w") as full:
        done = cli.run("exec", "--max-bytes", "1k", "--", "echo", "lost", stdout=full, status=125)
    assert "No space left" in done.stderr


@pytest.mark.parametrize("locale", [{}, {"LC_CTYPE": "C"}, {"LC_CTYPE": "C.UTF-8"}])
def test_the_environment_is_the_callers_with_a_true_pwd_and_nothing_added(tmp_path, locale):
    given = {"PWD": "/", processes.MARKER: os.environ[processes.MARKER], **locale}
    under = ["env", "-i", *(f"{name}={value}" for name, value in given.items())]
    done = cli.run("exec", "--cwd", tmp_path, "--", "/usr/bin/env", under=under)
    seen = dict(line.split("=", 1) for line in done.stdout.splitlines())
    assert seen == given | {"PWD": str(tmp_path)}
