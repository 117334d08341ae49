"""Paths, files and arguments as people and agents really give them."""

import json
from pathlib import Path

import pytest

from support import cli, in_process
from support.packages import write_package


def test_a_tilde_that_no_shell_has_seen_is_expanded(workspace, tmp_path):
    home = {"HOME": str(tmp_path)}
    status = cli.document("status", "--workspace=~/workspace", "--state=~/state", env=home)
    assert (status["workspace"], status["state_dir"]) == (str(workspace), str(tmp_path / "state"))
    status = cli.document("status", env=home | {"SUPERVISOR_STATE": "~/other"})
    assert status["state_dir"] == str(tmp_path / "other")
    (tmp_path / "in").write_text("typed")
    flags = ("--cwd=~/workspace", "--input=~/in", "--spill=~/out")
    cli.document("exec", *flags, "--", "cat", env=home)
    assert (tmp_path / "out").read_text() == "typed"
    write_package(tmp_path, "probe", cli.PROBE)
    cli.run("promote", "~/probe.py", env=home)
    (tmp_path / "args").write_text('{"script": "echo hi"}')
    assert cli.run("call", "probe.sh", "--args", "@~/args", env=home).stdout == "hi\n"


def test_a_folder_that_really_is_called_tilde_is_taken_as_it_is(workspace):
    (workspace / "~" / "state").mkdir(parents=True)
    assert in_process.document("status", "--state=~/state")["state_dir"] == str(
        workspace / "~" / "state"
    )


@pytest.mark.parametrize("line", [1, 7])
def test_a_source_that_is_not_utf8_is_refused_with_its_line_unless_it_names_its_encoding(
    served_from_a_thread, line
):
    lines = write_package(".", "probe", cli.PROBE).read_bytes().split(b"\n")
    lines.insert(line - 1, "NAME = 'café'".encode("latin-1"))
    Path("probe.py").write_bytes(b"\n".join(lines))
    set_contract = ("contract", "set", "probe", "probe.py", "--json")
    for refusal in (
        in_process.refusal("CANDIDATE_REJECTED", "promote", "probe.py"),
        json.loads(in_process.run(*set_contract, status=1).stdout)["error"],
    ):
        assert f"line {line} " in refusal["message"].lower()
        assert "save it as utf-8" in refusal["message"].lower()
        assert "Traceback" not in refusal["message"]
    Path("probe.py").write_bytes(b"\n".join([b"# coding: latin-1", *lines]))
    in_process.run("promote", "probe.py")


def test_args_that_are_not_utf8_say_so():
    Path("args").write_bytes('{"text": "café"}'.encode("latin-1"))
    error = in_process.refusal("INVALID_ARGUMENT", "call", "probe.say", "--args", "@args")
    assert "Save it as UTF-8" in error["message"]


def test_endless_args_are_refused_before_a_runtime_is_started():
    cli.refusal("TOO_LARGE", "call", "probe.say", "--args", "@/dev/zero")
    assert not Path(cli.here().state).exists()


def test_args_over_the_limit_are_not_sent_and_the_limit_is_on_their_compact_form():
    Path("args").write_text(json.dumps({"text": "x" * 2**24}))
    in_process.refusal("TOO_LARGE", "call", "probe.say", "--args", "@args")
    assert not Path(cli.here().state).exists()
    cli.given_probe()
    Path("args").write_text('{"text": "x"' + " " * 2**24 + "}")
    in_process.run("call", "probe.say", "--args", "@args")


def test_a_promotion_warns_of_a_name_that_is_too_long_for_mcp_clients(served_from_a_thread):
    fits, too_long = "f" * 21, "t" * 22
    body = "".join(f"@tool\nasync def {name}(ctx): ...\n" for name in (fits, too_long))
    [warning] = in_process.document("promote", write_package(".", "p" * 20, body))["warnings"]
    assert too_long in warning
    assert warning in in_process.run("promote", write_package(".", "p" * 20, body + "#")).stderr
    assert "warnings" not in in_process.document("promote", write_package(".", "p", body))


def test_a_promotion_warns_of_a_constraint_that_has_no_effect(served_from_a_thread):
    body = """
        from typing import Annotated
        from pydantic import StringConstraints

        @tool
        async def lower(ctx, text: Annotated[str, StringConstraints(to_lower=True)]): ...
    """
    imports, warning = in_process.document("promote", write_package(".", "p", body))["warnings"]
    assert "It imports pydantic, which this version does not hold" in imports
    assert "p.lower" in warning
    assert "to_lower" in warning


def test_a_tools_command_does_not_get_the_locale_that_python_chose_for_itself():
    cli.given_probe()
    in_c_locale = ["env", "-u", "LANG", "-u", "LC_ALL", "-u", "LC_CTYPE"]
    done = cli.run("call", "probe.sh", "script=echo ${LC_CTYPE-unset}", under=in_c_locale)
    assert done.stdout == "unset\n"
