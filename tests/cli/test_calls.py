"""`supervisor call` and `supervisor tools`."""

import base64
import codecs
import json
import signal
import subprocess
from pathlib import Path

import pytest

from support import cli, in_process, processes

TYPED = '''
@tool
async def echo(ctx: Context, rev: str, n: int = 1, loud: bool = False, paths: list[str] = []):
    """Give the arguments back."""
    return [rev, n, loud, paths]

@tool(timeout=0.05)
async def nap(ctx: Context, seconds: float) -> str:
    await trio.sleep(seconds)
    return "rested"

@tool
async def fail(ctx: Context) -> None:
    raise ValueError("on purpose")
'''


def test_a_new_user_follows_the_printed_steps_and_nothing_lingers():
    made = cli.document("new", "greeter")
    assert made["path"] == str(Path("greeter.py").resolve())
    for step in made["next"]:
        done = cli.run(*step.split()[1:])
        assert processes.alive() == []
    assert done.stdout == "Hello, you!\n"
    Path("greeter.py").write_text("edited")
    cli.refusal("CONFLICT", "new", "greeter")
    assert Path("greeter.py").read_text() == "edited"
    cli.refusal("INVALID_ARGUMENT", "new", "../Greeter")


def test_arguments_come_as_pairs_or_as_json(served_from_a_thread):
    digest = cli.promote("typed", TYPED)
    pairs = ["rev=1234", "n=5", "loud=true", "paths=a=b", "paths=ü"]
    expected = {"value": ["1234", 5, True, ["a=b", "ü"]], "digest": digest}
    assert in_process.document("call", "typed.echo", *pairs) == expected
    done = in_process.run("call", "typed.echo", "n=2", "--args", '{"rev": "é"}')
    assert json.loads(done.stdout) == ["é", 2, False, []]
    text = '{\r\n"rev": "é"}\r\n'
    for data in (codecs.BOM_UTF8 + text.encode(), text.encode("utf-16")):
        Path("args.json").write_bytes(data)
        assert in_process.document("call", "typed.echo", "--args", "@args.json")["value"][0] == "é"
    assert cli.document("call", "typed.echo", "--args", "@-", input=text)["value"][0] == "é"


@pytest.mark.parametrize(
    ("arguments", "status", "advice"),
    [
        (["--args", "{rev: 1}"], 1, "not JSON"),
        (["--args", "[]"], 1, "must be a JSON object"),
        (["--args", "@missing"], 1, "Cannot read 'missing'"),
        (['{"rev": "a=b"}'], 2, "use --args"),
    ],
)
def test_unreadable_arguments_are_refused_before_a_runtime_starts(arguments, status, advice):
    error = in_process.refusal("INVALID_ARGUMENT", "call", "typed.echo", *arguments, status=status)
    assert advice in error["message"]
    assert not Path(cli.here().state).exists()


def test_failures_keep_their_code_and_their_facts(served_from_a_thread):
    cli.promote("typed", TYPED)
    cli.promote()
    assert "'typed.echo'" in in_process.refusal("NOT_FOUND", "call", "typed.eco")["message"]
    error = in_process.refusal("INVALID_ARGUMENT", "call", "typed.echo", "rev=", "n=x")
    assert "'n'" in error["message"]
    error = in_process.refusal("EXEC_FAILED", "call", "probe.sh", "script=echo half; exit 4")
    result = error["result"]
    assert (result["code"], result["stdout"]) == (4, "half\n")
    done = in_process.run("call", "typed.fail", status=1)
    assert done.stdout == ""
    assert done.stderr.startswith("error: TOOL_FAILED")
    assert "on purpose" in done.stderr
    in_process.refusal("CALL_TIMEOUT", "call", "typed.nap", "seconds=50")
    done = in_process.run("call", "typed.nap", "seconds=0.1", "--timeout", "none")
    assert done.stdout == "rested\n"
    in_process.refusal(
        "CALL_TIMEOUT", "call", "probe.sh", f"script={cli.STAY}", "--timeout", "200ms"
    )
    assert processes.named("sleep") == []


def test_tools_lists_those_that_serve_and_says_why_others_do_not(serve):
    cli.promote()
    cli.promote("typed", TYPED)
    tools = {tool["name"]: tool for tool in cli.document("tools", "typed")["tools"]}
    assert set(tools) == {"typed.echo", "typed.nap", "typed.fail"}
    assert tools["typed.echo"]["description"] == "Give the arguments back."
    assert tools["typed.echo"]["input_schema"]["required"] == ["rev"]
    assert "It must succeed." in in_process.run("tools", "probe").stdout
    cli.ask("stop", package="typed", reason=None)
    done = in_process.run("tools")
    assert "probe.say text=STRING [times=1]\n" in done.stdout
    assert "probe.sh script=STRING\n    Run a script.\n" in done.stdout
    assert done.stdout.endswith("Stopped until `supervisor start NAME`: files, shell, typed\n")
    assert done.stderr == ""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_call_and_its_runtime_before_the_exit(number):
    cli.given_probe()
    with cli.started("call", "--json", "probe.sh", f"script={cli.STAY}") as client:
        cli.wait_for_file("running")
        client.send_signal(number)
        client.wait()
        assert processes.alive() == []
        assert json.loads(cli.finish(client, 128 + number).stdout)["error"]["code"] == "INTERRUPTED"


def test_a_call_to_a_serving_runtime_imports_nothing_heavy(serve):
    cli.promote()
    done = cli.run("call", "probe.pid", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "supervisor._client.dial" in imported
    heavy = {"trio", "msgspec", "psutil", "rich", "structlog", "sqlite3", "subprocess"}
    assert imported & heavy == set()


def test_arguments_that_are_too_deep_even_to_parse_are_too_large():
    cli.refusal("TOO_LARGE", "call", "p.t", "--args", '{"v":' + "[" * 20_000 + "]" * 20_000 + "}")


PLOTS = """
from supervisor.sdk import Image

PNG = Image(b"\\x89PNG\\x1b[2J", "image/png")

@tool
async def draw(ctx: Context) -> Image:
    return PNG

@tool
async def report(ctx: Context) -> dict:
    return {"title": "a", "plots": [PNG, Image(b"<svg/>", "image/svg+xml")]}
"""


def test_an_image_goes_to_a_pipe_as_bytes_and_otherwise_to_a_file(served_from_a_thread, tmp_path):
    cli.promote("plots", PLOTS)
    png, env = b"\x89PNG\x1b[2J", cli.environment(TMPDIR=str(tmp_path))
    assert in_process.document("call", "plots.draw")["value"] == {
        "$type": "supervisor.Image",
        "mime_type": "image/png",
        "data": base64.b64encode(png).decode(),
    }
    assert subprocess.check_output(cli.argv("call", "plots.draw"), env=env) == png

    saved = Path(cli.shown_on_terminal("call", "plots.draw", env=env).split()[-1])
    assert (saved.parent, saved.suffix, saved.read_bytes()) == (tmp_path, ".png", png)
    plots = map(Path, json.loads(cli.run("call", "plots.report", env=env).stdout)["plots"])
    assert [(each.suffix, each.read_bytes()) for each in plots] == [
        (".png", png),
        (".svg", b"<svg/>"),
    ]
