"""What a terminal is shown. Text from packages and commands must not be able to drive it."""

import re

from support import cli, processes
from support.packages import write_package

HOSTILE = "<\x1b]0;title\x07\x9b2J\x08\u202e>"
ESCAPED = r"<\x1b]0;title\x07\x9b2J\x08\u202e>"

LOUD = f'''
@tool
async def value(ctx: Context, text: str = "{HOSTILE}") -> str:
    """{HOSTILE}"""
    print(text)
    return text

@tool
async def fail(ctx: Context) -> None:
    raise ValueError("{HOSTILE}")

@tool
async def slow(ctx: Context, script: str) -> None:
    await ctx.progress(1234567, 2345678, "{HOSTILE}")
    await ctx.exec(["sh", "-c", script, "{HOSTILE}"])
'''


def assert_harmless(shown):
    assert ESCAPED in shown
    ours = re.compile(r"\x1b\[[0-9;?]*[mhlKA]|[\r\n]")  # colour, and the spinner's redrawing
    assert ours.sub("", shown).isprintable(), shown


def test_control_characters_reach_a_pipe_and_never_a_terminal():
    with cli.on_terminal("serve", "--drain", "0") as log:
        log.read(until="ready")
        cli.promote("loud", cli.PROBE)
        write_package(".", "loud", LOUD)
        cli.run("promote", "loud.py", "--reason", HOSTILE)
        assert cli.run("call", "loud.value").stdout == HOSTILE + "\n"
        processes.block_until(lambda: HOSTILE in cli.run("logs", "loud").stdout)
        for command in (
            "call loud.value",
            "tools loud",
            "logs",
            "history",
            "show loud",
            "diff loud",
        ):
            assert_harmless(cli.shown_on_terminal(*command.split()))
        assert_harmless(cli.shown_on_terminal("call", "loud.fail", status=1))
        assert cli.shown_on_terminal("call", "loud.value", "--json").rstrip("\n").isprintable()
        with cli.on_terminal("call", "loud.slow", "script=touch running; sleep 50; :") as caller:
            cli.wait_for_file("running")
            assert_harmless(cli.shown_on_terminal("ps"))
            assert_harmless(caller.read(until=f"1234567/2345678 {ESCAPED}"))
        log.process.terminate()
        shown = log.read()
    assert "{" not in shown  # readable, not JSON
    assert_harmless(shown.replace("\\\\", "\\"))


def test_a_slow_step_shows_progress_and_a_report_stays_up(served_from_a_thread, gate):
    write_package(".", "probe", cli.held_in_activate(gate))
    with cli.on_terminal("promote", "probe.py") as terminal:
        terminal.read(until="Starting probe")
        gate.open()
        assert "Promoted probe@" in terminal.read()
    cli.promote("loud", LOUD)
    with cli.on_terminal("call", "loud.slow", "script=sleep 0.8") as terminal:
        after_report = terminal.read().partition("1234567/2345678")[2]
    assert after_report
    assert re.findall(r"Calling loud\.slow(?!:)", after_report) == []


def test_a_narrow_terminal_loses_no_column_and_colour_needs_a_terminal(served_from_a_thread):
    name, reason = "a_package_with_a_very_long_name", "a reason that matters to whoever reads it"
    cli.ask("promote", **cli.promote_params(name, cli.PROBE) | {"reason": reason})
    shown = cli.shown_on_terminal("history")
    assert re.search(f"{name} +promoted .* via cli +{reason}", shown)
    assert "\x1b[1m" in shown
    assert "\x1b" not in cli.shown_on_terminal("history", env={"NO_COLOR": "1"})
    assert "\x1b" not in cli.run("history").stdout
