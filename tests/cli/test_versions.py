"""Changing packages from the command line, and looking at what was done."""

import hashlib
import os
import signal
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from supervisor.client import connect
from supervisor.errors import SupervisorError
from support import cli, in_process, processes
from support.packages import events, write_package


def version(number):
    return f"@tool\nasync def number(ctx: Context) -> int:\n    return {number}\n"


def standing(package):
    return in_process.document("status")["packages"][package]


def test_stage_promote_and_rollback_and_their_history(served_from_a_thread):
    path = write_package(".", "any-name", version(1))
    one = hashlib.sha256(path.read_bytes()).hexdigest()
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert cli.document("stage", path, "--name", "app") == {"package": "app", "digest": one}
    assert in_process.document("promote", f"app@{one[:6]}", "--reason", "first")["digest"] == one
    assert "already active" in in_process.run("promote", f"app@{one}").stdout

    write_package(".", "app", version(2))
    two = in_process.document("promote", "app.py", "--expect", one[:8])["digest"]
    assert cli.refusal("CONFLICT", "rollback", "app", "--expect", one)["active"] == two
    write_package(".", "app", "def broken(:")
    assert "SyntaxError" in in_process.refusal("CANDIDATE_REJECTED", "promote", "app.py")["message"]
    assert cli.call("app.number") == 2
    assert in_process.document("rollback", "app", "--reason", "too new")["digest"] == one
    assert cli.call("app.number") == 1
    assert f"app@{two[:12]}" in in_process.run("rollback", "app", "--to", two[:8]).stdout

    history = in_process.document("history", "app")["events"]
    kinds = "staged promoted staged promoted staged rejected rolled_back rolled_back"
    assert [event["kind"] for event in history] == kinds.split()
    event = history[-2]
    assert (event["digest"], event["previous"], event["reason"]) == (one, two, "too new")
    assert event["actor"].endswith(" via cli")
    assert datetime.fromisoformat(event["at"]).utcoffset() == timedelta(0)


def test_history_since_a_time_and_up_to_a_limit(served_from_a_thread):
    for name in "app", "other":
        in_process.run("promote", write_package(".", name, version(1)))

    def history(*arguments):
        return in_process.document("history", *arguments)["events"]

    staged, promoted = history("app")
    assert history("app", "--limit", "1") == [promoted]
    assert history("--limit", "2") == history("other")
    assert history("app", "--since", "1h", "--limit", "9" * 30) == [staged, promoted]
    assert history("app", "--since", "0001-01-03") == [staged, promoted]
    east = datetime.fromisoformat(promoted["at"]).astimezone(timezone(timedelta(hours=9)))
    for since in promoted["at"], east.isoformat():
        assert history("app", "--since", since) == [promoted]
    assert "since then" in in_process.run("history", "--since", "9999-01-01").stdout
    with connect() as client:
        assert [e.id for e in client.history("app", since=east).events] == [promoted["id"]]
        assert [e.id for e in client.history("app", since=3600, limit=1).events] == [promoted["id"]]


@pytest.mark.parametrize("wrong", ["--since=yesterday", "--since=2026-13-01", "--limit=0"])
def test_history_refuses_a_wrong_time_or_limit(wrong):
    assert wrong.partition("=")[0] in in_process.run("history", wrong, status=2).stderr


@pytest.mark.parametrize("wrong", [{"since": "1h"}, {"since": -1}, {"limit": -1}, {"limit": True}])
def test_the_client_refuses_a_wrong_time_or_limit(wrong):
    with connect() as client, pytest.raises(SupervisorError, match="INVALID_ARGUMENT"):
        client.history(**wrong)


def test_show_diff_gc_and_verify(served_from_a_thread):
    one, two = cli.promote("app", version(1)), cli.promote("app", version(2))
    assert in_process.run("show", "app").stdout == Path("app.py").read_text()
    assert in_process.document("show", f"app@{one[:8]}")["source"].endswith("return 1\n")
    assert in_process.run("diff", "app").stdout.endswith("-    return 1\n+    return 2\n")
    difference = in_process.document("diff", f"app@{one}", "app")
    assert (difference["old"], difference["new"]) == (one, two)
    assert in_process.run("diff", "app.py").stdout == ""
    write_package(".", "app", "raise SystemExit")
    assert in_process.run("diff", "app.py").stdout.endswith(
        "+raise SystemExit\n\\ No newline at end of file\n"
    )

    bad = in_process.refusal("CANDIDATE_REJECTED", "promote", "app.py")["digest"]
    stored = Path(cli.here().hashes, f"{bad}.py")
    assert f"Would remove app@{bad[:12]}" in cli.run("gc", "--dry-run").stdout
    assert stored.exists()
    assert in_process.document("gc")["removed"] == [{"package": "app", "digest": bad}]
    assert not stored.exists()

    assert in_process.document("verify")["versions"] == 2
    damaged = stored.with_name(f"{one}.py")
    damaged.chmod(0o644)
    damaged.write_text("changed")
    [problem] = in_process.refusal("STATE_CORRUPT", "verify")["problems"]
    assert one in problem
    in_process.refusal("STATE_CORRUPT", "show", f"app@{one}")


def test_status_follows_stop_start_and_remove(serve):
    digest = cli.promote()
    status = in_process.document("status")
    assert (status["pid"], status["state_dir"]) == (serve.pid, cli.here().state)
    running = {"digest": digest, "worker_pid": cli.call("probe.pid"), "state": "running"}
    assert status["packages"]["probe"].items() >= running.items()

    stopped = in_process.document("stop", "probe")
    assert stopped == {"package": "probe", "digest": digest, "ending_jobs": []}
    assert standing("probe")["state"] == "stopped"
    in_process.refusal("UNAVAILABLE", "call", "probe.pid")
    cli.run("start", "probe")
    assert standing("probe")["state"] == "running"

    undo = cli.run("remove", "probe").stdout.partition("To undo it: supervisor ")[2]
    assert "probe" not in in_process.document("status")["packages"]
    in_process.run(*undo.split())
    serve.send_signal(signal.SIGSTOP)
    try:
        assert standing("probe")["state"] == "running"  # it needs no answer from the runtime
    finally:
        serve.send_signal(signal.SIGCONT)
    in_process.run("shutdown")
    assert standing("probe").items() >= {"state": "idle", "worker_pid": None}.items()


def test_status_says_why_a_package_is_unavailable(serve):
    once = "\nif os.path.exists({0!r}): raise ValueError('only once')\nPath({0!r}).touch()\n"
    cli.promote(body=cli.PROBE + once.format(os.path.abspath("started")))
    os.kill(cli.call("probe.pid"), signal.SIGKILL)
    assert cli.logged(serve, "unavailable")["level"] == "warning"
    probe = standing("probe")
    assert (probe["state"], "only once" in probe["reason"]) == ("unavailable", True)
    for starter in ("git_worktree", "repo_context"):
        cli.ask("stop", package=starter, reason=None)
    assert in_process.run("tools").stderr.startswith("probe: probe has failed")


def test_an_interrupted_promotion_says_that_it_goes_on(serve, gate):
    write_package(".", "probe", cli.held_in_activate(gate))
    with cli.started("promote", "probe.py") as client:
        cli.wait_for_file("activating")
        client.send_signal(signal.SIGINT)
        assert "runs to its end" in cli.finish(client, 130).stderr
    gate.open()
    assert cli.logged(serve, "promoted")["package"] == "probe"


def save(body):
    """As an editor does: the file is gone for a moment, and then another takes its place."""
    Path("app.py").unlink(missing_ok=True)
    write_package(".", "saving", body).rename("app.py")


def test_watch_promotes_each_save_and_outlasts_a_bad_one():
    save(version(1))
    with cli.started("promote", "--watch", "app.py") as watch:
        assert watch.stdout.readline().startswith("Promoted app@")
        save("def broken(:")
        assert any("CANDIDATE_REJECTED" in line for line in watch.stderr)
        assert cli.call("app.number") == 1
        save(version(2))
        assert watch.stdout.readline().startswith("Promoted app@")
        assert cli.call("app.number") == 2
        watch.send_signal(signal.SIGINT)
        assert watch.wait() == 130
        assert processes.alive() == []
    assert [event.kind for event in events(".", "app")].count("promoted") == 2


def test_watch_with_expect_follows_its_own_saves_and_stops_at_anothers(served_from_a_thread):
    first = cli.promote("app", version(1))
    with cli.started("promote", "--watch", "app.py", "--expect", first) as watch:
        assert "already active" in watch.stdout.readline()
        for number in (2, 3):
            save(version(number))
            assert watch.stdout.readline().startswith("Promoted")
        cli.ask("rollback", package="app", to=None, expect=None, reason=None)
        save(version(4))
        assert "CONFLICT" in cli.finish(watch, 1).stderr
    assert cli.call("app.number") == 2


def test_watch_promotes_a_save_once_serve_is_back():
    save(version(1))
    with cli.serving() as serve, cli.started("promote", "--watch", "app.py") as watch:
        assert watch.stdout.readline().startswith("Promoted app@")
        serve.terminate()
        serve.wait()
        save(version(2))
        assert any("which is not running" in line for line in watch.stderr)
        with cli.serving():
            assert watch.stdout.readline().startswith("Promoted app@")
            assert cli.call("app.number") == 2
