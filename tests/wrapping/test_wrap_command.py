"""`supervisor wrap`, and its versions."""

import os
import sys
from pathlib import Path

import pytest

from support import cli, in_process
from support.index import Index
from support.wrapping import write_server

pytestmark = pytest.mark.usefixtures("served_from_a_thread")
FROM_FILE = ("--from", "server.py", "--", "python", "server.py")


def wrap(*arguments):
    return in_process.document("wrap", "srv", *arguments)


def refused(code, *arguments):
    return in_process.refusal(code, "wrap", "srv", *arguments)["message"]


def test_a_rollback_runs_the_files_that_were_wrapped_and_not_their_edits():
    write_server("v1")
    first = wrap(*FROM_FILE)
    assert "warnings" not in first
    assert wrap(*FROM_FILE)["changed"] is False
    write_server("v2")
    assert cli.call("srv.label") == "v1"
    assert wrap(*FROM_FILE)["previous"] == first["digest"]
    assert cli.call("srv.label") == "v2"
    in_process.run("rollback", "srv")
    assert cli.call("srv.label") == "v1"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["python", "server.py", "refuses"], "the server refused initialize: no initialize here"),
        (["python", "server.py", "lists nothing"], "the server refused tools/list"),
        (["python", "-c", "import missing"], "No module named 'missing'"),
        (["no-such-program"], "no such program is on the command's PATH"),
    ],
)
def test_a_candidate_that_does_not_answer_or_list_its_tools_displaces_nothing(command, cause):
    write_server()
    wrap(*FROM_FILE)
    pid = cli.call("srv.pid")
    assert cause in refused("CANDIDATE_REJECTED", "--from", "server.py", "--", *command)
    assert cli.call("srv.pid") == pid


def test_a_server_that_dies_of_the_probe_for_the_newer_revision_is_served():
    write_server()
    wrap(*FROM_FILE, "dies of the unknown")
    assert cli.call("srv.label") == "v1"
    insisting = ("--revision", "2026-07-28", *FROM_FILE, "dies of the unknown")
    assert "what is that?" in refused("CANDIDATE_REJECTED", *insisting)


def test_texts_on_the_command_line_are_read_by_the_tools_schema():
    write_server()
    wrap(*FROM_FILE)
    reply = in_process.document("call", "srv.Echo.back-1", "text=1", "count=1", "flags=[1]", "x=2")
    assert reply["value"] == {"text": "1", "count": 1, "flags": [1], "x": "2"}
    assert "srv.Echo.back-1 [text=VALUE]" in in_process.run("tools", "srv").stdout


def test_it_says_where_the_version_does_not_hold_the_code(workspace):
    write_server()
    os.mkdir("bin")
    Path("bin/npx").write_text(f"#!/bin/sh\nexec {sys.executable} {workspace}/server.py\n")
    os.chmod("bin/npx", 0o755)
    [fetched] = wrap("--", "bin/npx", "name@latest")["warnings"]
    assert "whatever `npx` finds or fetches" in fetched
    [outside] = wrap("--", "python", "server.py")["warnings"]
    assert "runs server.py, which is not among the files of --from" in outside


def test_it_says_when_the_command_misses_the_stored_copy_or_an_env_file_is_stored(workspace):
    os.mkdir("project")
    write_server(path="project/main.py")
    [missed] = wrap("--from", "project", "--", "python", f"{workspace}/project/main.py")["warnings"]
    assert "not the stored copy, whose path is main.py" in missed
    Path("project/.env").write_text("API_KEY=hunter2\n")
    [stored] = wrap("--from", "project", "--", "python", "main.py")["warnings"]
    assert "holds server/.env" in stored
    Path("project/.gitignore").write_text(".env\n")
    assert "warnings" not in wrap("--from", "project", "--", "python", "main.py")


def test_bad_input_is_refused_and_says_why():
    assert "Cannot read" in refused("INVALID_ARGUMENT", *FROM_FILE)
    assert "`command`" in refused("INVALID_ARGUMENT", "--", "")
    assert "UTF-8" in refused("INVALID_ARGUMENT", "--", "\udcff")
    assert (
        "need --sandbox"
        in in_process.run("wrap", "srv", "--write", ".", "--", "x", status=2).stderr
    )


def test_requirements_are_locked_with_those_that_the_server_declares(monkeypatch, tmp_path):
    os.mkdir("project")
    write_server(path="project/main.py")
    Path("project/pyproject.toml").write_text('[project]\ndependencies = ["declared"]\n')
    with Index() as index:
        index.use_in_this_process(monkeypatch, tmp_path)
        for name in ("declared", "given"):
            index.add(name, "1.0")
        first = wrap("--from", "project", "--with", "given", "--", "python", "main.py")["digest"]
        index.add("given", "2.0")
        script = "python -c 'import declared, given; print(given.VERSION)'"
        assert cli.call("srv.sh", text=script) == "1.0\n"
        wrap("--upgrade", "--from", "project", "--with", "given", "--", "python", "main.py")
        assert cli.call("srv.sh", text=script) == "2.0\n"
    assert in_process.document("rollback", "srv")["digest"] == first
    assert cli.call("srv.sh", text=script) == "1.0\n"


def test_the_gate_and_a_canary_judge_a_wrapped_version():
    write_server("v1")
    wrap(*FROM_FILE)
    test = "async def test_it(package):\n    assert await package.call('label') != 'bad'\n"
    Path("test_srv.py").write_text(test)
    in_process.run("contract", "set", "srv", "test_srv.py")
    write_server("bad")
    refused("GATE_FAILED", *FROM_FILE)
    write_server("v2")
    assert wrap("--canary", "99.999", "--canary-calls", "50", *FROM_FILE)["canary"]
    assert "v2" in {cli.call("srv.label") for _ in range(3)}
    in_process.run("rollback", "srv")
    assert cli.call("srv.label") == "v1"


def test_an_export_brings_it_to_another_workspace(tmp_path):
    write_server("v1")
    digest = wrap(*FROM_FILE)["digest"]
    in_process.run("export", "description")
    (tmp_path / "other").mkdir()
    there = ("--workspace", tmp_path / "other")
    cli.run("apply", "description", *there)
    assert cli.document("call", "srv.label", *there) == {"value": "v1", "digest": digest}
