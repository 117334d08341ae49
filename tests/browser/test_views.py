"""What each view shows, and that text from packages stays text in all of them."""

import json
import shlex
import time
from pathlib import Path

from supervisor.client import connect
from supervisor.errors import SupervisorError
from support import cli, processes, recording
from support.console_page import expect
from support.packages import write_package

MARKUP = '<img src=/planted onerror="planted=1"><b id=planted>'

HOSTILE = """
@tool
async def fail(ctx: Context, text: str) -> None:
    await ctx.exec(["echo", text])
    raise SupervisorError(text, text)

@tool
async def stay(ctx: Context, text: str) -> None:
    script = "printf '<b id=planted>' >/proc/$$/comm; sleep 300; :"
    await ctx.start_job("stay", ["sh", "-c", script, text])
"""


def fails(client, tool, arguments, **options):
    try:
        client.call(tool, arguments, **options)
    except SupervisorError:
        return
    raise AssertionError(f"{tool} did not fail")


def given_fleet(server, *nodes, problem=None):
    """What the head of a fleet would have written."""
    fleet = {"address": "head:6379", "lease": 10.0, "problem": problem}
    blank = {"state": "ready", "reason": None, "workers": {}, "problems": {}}
    view = {"pid": server.process.pid, "fleet": fleet, "nodes": [blank | each for each in nodes]}
    Path(cli.here().fleet).write_text(json.dumps(view))


def test_each_view_says_when_it_is_empty_and_looking_starts_nothing(console):
    console.open()
    expect(console.panel("Calls over time")).to_contain_text("No calls are on record yet.")
    for tab, title, text in (
        ("Calls", "Latest calls", "No calls are on record."),
        ("Nodes", "Nodes", "no fleet"),
        ("Outcomes", "Unknown outcomes", "No keyed call has an unknown outcome."),
        ("Processes", "Processes", "No worker is running."),
    ):
        console.link(tab).click()
        expect(console.panel(title)).to_contain_text(text)
    assert cli.ask("ps")["generations"] == cli.ask("calls")["calls"] == []


def test_the_overview_shows_versions_a_canary_and_a_history(console):
    with connect(".") as client:
        incumbent = client.status().packages["probe"].digest[:12]
        digest = client.stage(write_package(".", "probe", cli.PROBE + "# changed"))
        client.promote("probe", digest, canary=100, canary_calls=8, reason="a trial")
        for _ in range(3):
            client.call("probe.pid")
        fails(client, "probe.sh", {"script": "false"})
    console.open()
    [probe] = (row for row in console.rows("Packages") if row[0] == "probe")
    assert probe[2:5] == [incumbent, "4", "1"]
    assert console.rows("Canaries") == [
        ["Canary", digest[:12], "4", "1", "25.0%"],
        ["Incumbent", incumbent, "0", "0", "\N{EN DASH}"],
    ]
    expect(console.panel("Canaries")).to_contain_text("3 of the 8 good calls")
    expect(console.page.get_by_role("progressbar")).to_have_js_property("position", 3 / 8)
    console.link("probe").click()
    latest = console.rows("History of probe")[0]
    assert [*latest[1:4], latest[5]] == ["canary_started", digest[:12], incumbent, "a trial"]

    console.page.set_viewport_size({"width": 340, "height": 600})
    assert console.page.evaluate("document.documentElement.scrollWidth") <= 340


def test_the_plot_and_the_list_show_the_record_and_say_what_they_lack(console):
    now = time.time()
    good = [recording.line(id=f"good-{n}", at=now - 600) for n in range(120)]
    bad = [recording.line(id=f"bad-{n}", at=now - 120, error="TIMEOUT") for n in range(30)]
    recording.given_segment(*good, *bad, age=1200)
    console.open(view="calls")
    plot, listed = console.panel("Calls over time"), console.panel("Latest calls")
    expect(plot).to_contain_text("150 calls")
    expect(plot).to_contain_text("30 failed (20.0%)")
    expect(plot).to_contain_text("The record begins at")
    for kind, heights in ("calls", ["100%", "25%"]), ("failures", ["25%"]):
        bars = plot.locator(f"rect.{kind}:not([height='0%'])")
        assert [bar.get_attribute("height") for bar in bars.all()] == heights
    assert [row[1:] for row in console.rows("Calls over time")] == [["30", "30"], ["120", "0"]]
    assert len(console.rows("Latest calls")) == 100
    expect(listed).to_contain_text("Only the latest 100 are shown.")

    console.link("Failed").click()
    expect(listed.locator("tbody tr")).to_have_count(30)
    expect(listed).not_to_contain_text("Only the latest")
    listed.get_by_label("Package").select_option("git_worktree")
    expect(listed).to_contain_text("No failed calls are on record.")
    expect(plot).to_contain_text("0 calls of git_worktree")

    expect(plot).not_to_contain_text("could not be recorded")
    recording.folder().rename("moved")
    recording.folder().touch()  # so that nothing can be written there
    with connect(".") as client:
        fails(client, "nobody.home", {})
    console.refresh()
    expect(plot).to_contain_text("1 call could not be recorded")


def test_a_call_is_opened_by_keyboard_and_keeps_the_focus_as_others_arrive(console):
    cli.call("probe.sh", script="exit 0")
    console.open(view="calls")
    keyboard, chosen = console.page.keyboard, console.link("probe.sh")
    console.link("Failed").focus()
    keyboard.press("Tab")
    expect(chosen).to_be_focused()
    cli.call("probe.pid")
    console.refresh()
    assert [row[1] for row in console.rows("Latest calls")] == ["probe.pid", "probe.sh"]
    expect(chosen).to_be_focused()
    keyboard.press("Enter")
    assert [row[:2] for row in console.rows("Selected call")] == [["sh -c 'exit 0'", "exited 0"]]
    expect(chosen).to_be_focused()
    keyboard.press("Tab")
    expect(console.link("Close")).to_be_focused()
    keyboard.press("Enter")
    expect(console.panel("Selected call")).to_have_count(0)


def test_the_process_tree_follows_a_call_until_it_ends(console):
    console.open(view="processes")
    with cli.Wire() as wire:
        wire.send("call", **cli.call_params("probe.sh", script="sleep 300 & wait"))
        [sleep] = processes.block_until(lambda: [p for p in processes.alive() if p.name == "sleep"])
        console.refresh()
        worker, call, command, *below = console.rows("Processes")
        assert worker[0].startswith("worker")
        assert (call[0], command[0]) == ("callprobe.sh", "commandsh -c 'sleep 300 & wait'")
        assert [row[:2] for row in below] == [["sh", str(sleep.parent)], ["sleep", str(sleep.pid)]]
    processes.block_until(lambda: not cli.ask("ps")["generations"][0]["calls"])
    console.refresh()
    assert [row[:2] for row in console.rows("Processes")] == [worker[:2]]


def test_what_runs_on_an_unreachable_node_is_not_claimed(console):
    ready = {"name": "a", "workers": {"probe": 41}}
    given_fleet(console.server, ready, ready | {"name": "b", "state": "unreachable"})
    console.open(view="nodes")
    assert [row[:3] for row in console.rows("Nodes")] == [
        ["a", "ready", "probe, pid 41"],
        ["b", "unreachable", "Not known. Last seen:probe, pid 41"],
    ]
    expect(console.link("Nodes 1 not ready")).to_be_visible()

    # Only a real head says this. `tests/console` shows that the server passes it on.
    silent = {"package": "probe", "digest": "0", "state": "unknown", "node": "b", "rows": []}
    console.page.route("**/api/processes?", lambda to: to.fulfill(json={"generations": [silent]}))
    console.link("Processes").click()
    expect(console.panel("Processes")).to_contain_text("what runs there is not known")


def test_an_unknown_outcome_is_settled_by_the_command_that_is_copied(console):
    with connect(".") as client:
        fails(client, "probe.sh", {"script": "false"}, key="--it's  $(odd)")
    console.open()
    console.link("Outcomes 1 unknown").click()
    panel = console.panel("Unknown outcomes")
    expect(panel).to_contain_text("it ended with EXEC_FAILED")
    panel.get_by_role("group", name="no effect").get_by_role("button").press("Enter")
    expect(panel.get_by_role("button")).to_have_text(["Copy", "Copied"])
    _, *arguments = shlex.split(console.page.evaluate("navigator.clipboard.readText()"))
    cli.run(*arguments, cwd="/")
    console.refresh()
    expect(panel).to_contain_text("No keyed call has an unknown outcome.")


def test_text_from_packages_stays_text_in_every_view(console):
    with connect(".") as client:
        digest = client.stage(write_package(".", "hostile", HOSTILE))
        client.promote("hostile", digest, reason=MARKUP)
        client.hold(["hostile"], holder=MARKUP, ttl=600)
        client.call("hostile.stay", {"text": MARKUP})
        fails(client, MARKUP, {})
        fails(client, "hostile.fail", {"text": MARKUP}, key=MARKUP)
        call = client.calls("hostile.fail").calls[0].id
    processes.block_until(lambda: any(each.name == "<b id=planted>" for each in processes.alive()))
    node = {"name": MARKUP, "reason": f"\N{RIGHT-TO-LEFT OVERRIDE}{MARKUP}"}
    given_fleet(console.server, node | {"problems": {"hostile": MARKUP}}, problem=MARKUP)

    quoted, as_json = shlex.quote(MARKUP), json.dumps({"text": MARKUP})
    for route, title, texts in (
        ({"package": "hostile"}, "Packages", [f"held by {MARKUP}"]),
        ({"package": "hostile"}, "History of hostile", [MARKUP]),
        ({"package": MARKUP}, f"History of {MARKUP}", []),
        ({"view": "calls"}, "Latest calls", [f"{MARKUP}INVALID", f"failed: {MARKUP}"]),
        ({"view": "calls", "call": call}, "Selected call", [f"echo {quoted}", as_json]),
        ({"view": "processes"}, "Processes", [quoted]),
        ({"view": "nodes"}, "Nodes", [f"{MARKUP}ready", f"hostile: {MARKUP}", rf"\u202e{MARKUP}"]),
        ({"view": "outcomes"}, "Unknown outcomes", [f"-- {quoted}", as_json]),
    ):
        console.open(**route)
        expect(console.panel(title)).to_be_visible()
        for text in texts:
            assert text in console.panel(title).text_content()
        assert console.page.locator("#planted, main img").count() == 0
        assert console.page.evaluate("window.planted") is None
    assert [each.url for each in console.requests if each.url.endswith("/planted")] == []
