"""Whatever ends a package's jobs says so, and `shell` waits to be started."""

import pytest

from supervisor.errors import SupervisorError
from support import cli, in_process, processes
from support.cli import connect
from support.jobs import JOBS
from support.running import SLEEP


def left_of_jobs():
    return processes.named("sh") + processes.named("sleep")


def test_each_change_and_a_shutdown_name_the_jobs_that_they_stopped(serve):
    def ending_jobs(op, **params):
        cli.call("p.start", name=op)
        answer = cli.ask(op, **params)
        assert left_of_jobs() == []
        return answer["ending_jobs"]

    cli.promote("p", JOBS)
    assert ending_jobs("promote", **cli.promote_params("p", JOBS + "# new")) == ["promote"]
    assert cli.logged(serve, "jobs_stopped")["reason"] == "promote"
    assert ending_jobs("rollback", package="p", to=None, expect=None, reason=None) == ["rollback"]
    assert ending_jobs("remove", package="p", expect=None, reason=None) == ["remove"]

    cli.promote("p", JOBS)
    pid = cli.call("p.start", name="web")
    cli.call("p.start", name="over", script="echo ready")
    processes.block_until(lambda: len(cli.ask("ps")["generations"][0]["jobs"]) == 1)
    [generation] = in_process.document("ps")["generations"]
    [job] = generation["jobs"]
    assert (generation["calls"], job["name"], job["processes"][0]["pid"]) == ([], "web", pid)
    assert "  job web\n" in in_process.run("ps").stdout
    assert cli.run("stop", "p").stdout == "Stopped p.\nJobs that end with this change: web\n"
    assert left_of_jobs() == []

    cli.ask("start", package="p", reason=None)
    cli.call("p.daemon")
    assert in_process.document("shutdown")["stopped_jobs"] == ["p: daemons of sh"]
    assert left_of_jobs() == []


def test_shell_waits_to_be_started_and_a_runtime_that_ends_with_a_call_says_what_it_stopped():
    with connect(cli.here()) as client:
        for starter in ("git_worktree", "repo_context", "files"):
            client.request("remove", package=starter, expect=None, reason=None)
        assert in_process.document("status")["packages"]["shell"]["state"] == "stopped"
        listed = client.request("tools", package=None)
        assert listed == {"tools": [], "stopped": ["shell"], "unavailable": {}}
        done = in_process.run("tools")
        assert (done.stdout.split()[-1], done.stderr) == ("shell", "")
        with pytest.raises(SupervisorError, match=r"UNAVAILABLE.*supervisor start shell"):
            cli.call("shell.run", command="touch ran")
        client.request("start", package="shell", reason=None)
        assert cli.call("shell.run", command="ls")["output"] == ""

    arguments = ("shell.start_job", "name=web", f"command={SLEEP}")
    assert in_process.document("call", *arguments)["stopped_jobs"] == ["shell: web"]
    assert processes.alive() == []
    assert "stopped shell: web. To keep jobs" in in_process.run("call", *arguments).stderr
    assert processes.alive() == []
