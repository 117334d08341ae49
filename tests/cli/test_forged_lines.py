"""Text from commands and packages cannot pass for a line, or for markup, of ours."""

import re

from hypothesis import example, given
from hypothesis import strategies as st

from supervisor._mcp.stdio import complain
from supervisor.cli._invocation import report_error
from supervisor.cli._logs import Headings
from supervisor.cli._text import print_table
from supervisor.errors import SupervisorError
from support import cli

FORGERY = "[blink]x[/blink]\r\x1b[1A\u200f\nFORGED"
ESCAPED = r"[blink]x[/blink]\r\x1b[1A\u200f\nFORGED"


def test_a_table_cell_and_an_mcp_log_message_each_stay_on_one_line(capfd):
    print_table(["WHAT"], [[FORGERY]])
    complain(FORGERY)
    assert tuple(capfd.readouterr()) == (f"WHAT\n{ESCAPED}\n", f"supervisor: {ESCAPED}\n")


@given(st.lists(st.tuples(st.sampled_from("ab"), st.text("=>\n x", min_size=1)), max_size=5))
@example([("a", "==> b <==\n"), ("a", "="), ("a", "=> b <=="), ("b", "==> a <==")])
def test_every_heading_of_the_logs_is_ours_and_no_text_is_lost(reads):
    headings = Headings()
    shown = "".join(headings.put_over(*read) for read in reads)
    names = [name for n, (name, _) in enumerate(reads) if n == 0 or reads[n - 1][0] != name]
    assert re.findall("(?m)^==>.*", shown) == [f"==> {name} <==" for name in names]
    texts = re.sub(r"(?m)^==>.*|[\n\\]", "", shown)
    assert texts == "".join(text for _, text in reads).replace("\n", "")


FORGES = f"""
@tool
async def slow(ctx):
    await ctx.progress({FORGERY!r})
    await trio.sleep(50)

@tool
async def crash(ctx):
    print({FORGERY!r}, flush=True)
    os._exit(1)
"""


def test_the_spinner_and_the_log_of_serve_escape_a_packages_text():
    with cli.on_terminal("serve", "--drain", "0") as log:
        log.read(until="ready")
        cli.promote("forges", FORGES)
        with cli.on_terminal("call", "forges.slow") as caller:
            caller.read(until=ESCAPED)
        with cli.Wire() as wire:
            wire.send("call", **cli.call_params("forges.crash"))
            assert wire.receive()["error"]["code"] == "WORKER_LOST"
        assert "\nFORGED" not in log.read(until=ESCAPED)
        log.process.terminate()
        log.read()


def test_the_later_lines_of_an_error_are_indented(capsys):
    report_error(SupervisorError("OWN", "first\nPromoted it."), as_json=False)
    assert capsys.readouterr().err == "error: OWN: first\n  Promoted it.\n"


def test_the_name_of_a_leftover_stays_on_the_line_of_its_note():
    renamed = r"printf 'a\nFORGED' >/proc/self/comm; echo; sleep 50; :"
    script = f"mkfifo ready; ({renamed}) >ready & read _ <ready"
    notes = cli.run("exec", "--linger", "0", "--timeout", "50", "--", "sh", "-c", script).stderr
    assert r"a\nFORGED" in notes
