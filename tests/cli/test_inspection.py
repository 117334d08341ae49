"""`ps`, `logs`, `doctor` and completion, and that looking creates nothing."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

from supervisor._service.workers.package_log import LOG_BYTES
from supervisor.cli._logs import _Log
from support import cli, in_process, processes


def completions(*words):
    env = {"COMP_WORDS": " ".join(["supervisor", *words]), "COMP_CWORD": str(len(words))}
    done = cli.run(env=env | {"_SUPERVISOR_COMPLETE": "bash_complete"})
    return [line.partition(",")[2] for line in done.stdout.split()]


def test_commands_that_only_read_create_no_state():
    assert cli.document("status")["pid"] is None
    assert cli.document("history") == {"events": []}
    assert cli.document("verify")["ok"]
    assert cli.document("ps") == {"pid": None, "generations": []}
    assert cli.document("logs") == {"logs": {}}
    assert cli.document("shutdown") == {"pid": None, "stopped_jobs": []}
    checks = {check["name"]: check for check in cli.document("doctor")["checks"]}
    assert checks["commands"]["ok"]
    for command in ("show", "diff", "history", "logs"):
        cli.refusal("NOT_FOUND", command, "missing")
    assert completions("call", "missing") == []
    assert os.listdir(os.environ["XDG_STATE_HOME"]) == []
    assert os.listdir() == [".git"]


def test_doctor_fails_on_what_is_required_and_only_advises_on_the_rest():
    Path("file").touch()
    error = cli.refusal("UNAVAILABLE", "doctor", "--state", "file/state")
    assert [c["name"] for c in error["checks"] if c["required"] and not c["ok"]] == ["state"]
    few = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))"
    assert "ulimit -n" in cli.run("doctor", before=few).stdout


def test_ps_shows_each_call_with_the_tree_of_its_command(served_from_a_thread):
    digest = cli.promote()
    worker = cli.call("probe.pid")
    with cli.Wire() as caller:
        caller.send("call", **cli.call_params("probe.sh", script="sleep 50 & wait"))
        [sleeper] = processes.block_until(lambda: processes.named("sleep"))
        [generation] = in_process.document("ps")["generations"]
        table = in_process.run("ps").stdout.splitlines()
    assert (generation["digest"], generation["state"]) == (digest, "active")
    assert [process["pid"] for process in generation["processes"]] == [worker]
    [call] = generation["calls"]
    [shell] = call["commands"][0]["processes"]
    [child] = shell["children"]
    assert (call["tool"], child["pid"], child["argv"]) == ("probe.sh", sleeper.pid, ["sleep", "50"])
    assert min(child["age"], child["cpu_time"]) >= 0
    assert shell["rss"] > 0
    assert [line.split()[0] for line in table[1:]] == [
        str(pid) for pid in (worker, "-", shell["pid"], sleeper.pid)
    ]


def test_logs_are_followed_across_a_rotation_and_stay_capped(served_from_a_thread):
    cli.promote()
    line = "x" * 9999
    lines = LOG_BYTES * 3 // 4 // 10000
    with cli.started("logs", "probe", "--follow") as follower:
        for round in "abcd":
            cli.call("probe.say", text=round + line, times=lines)
            for _ in range(lines):
                assert follower.stdout.readline() == f"{round}{line}\n"
        follower.send_signal(signal.SIGINT)
        assert follower.stdout.read() == ""
        assert follower.wait() == 130
    kept = in_process.document("logs", "probe")["logs"]["probe"]
    assert kept.endswith(f"c{line}\n" + f"d{line}\n" * lines)
    assert len(kept) <= 2 * LOG_BYTES
    with cli.started("logs") as reader:
        assert reader.stdout.readline() == "==> probe <==\n"
        reader.stdout.close()
        assert (reader.wait(), reader.stderr.read()) == (128 + signal.SIGPIPE, "")


def test_a_follower_that_falls_a_whole_file_behind_misses_nothing():
    path = Path("a.log")
    with contextlib.closing(_Log(str(path))) as log:
        assert log.read_new() == ""
        path.write_bytes(b"one \xc3")
        assert log.read_new() == "one "
        for text in (b"\xa9 two ", b"three"):
            path.replace("a.log.1")
            path.write_bytes(text)
        assert log.read_new() == "é two three"
        assert log.read_new() == ""
        path.replace("a.log.1")
        assert log.read_new() == ""


def test_a_log_that_cannot_be_read_is_an_error_and_no_traceback():
    os.makedirs(cli.here().log_of("probe"))
    assert "probe.log" in cli.refusal("UNAVAILABLE", "logs")["message"]


def test_completion_knows_commands_packages_and_tools_with_no_runtime():
    cli.promote()
    assert completions("pro") == ["promote"]
    assert completions("rollback", "prob") == ["probe"]
    assert completions("call", "probe.s") == ["probe.sh", "probe.say"]
    script = cli.run("completion", "bash").stdout
    registered = subprocess.run(
        ["bash", "-c", f"{script}\ncomplete -p supervisor"], capture_output=True, text=True
    )
    assert "-F _supervisor_completion supervisor" in registered.stdout
