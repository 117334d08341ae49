"""The token, late replies, deadlines and stale data."""

import signal

from support import processes, recording
from support.console_page import REFRESH_SECONDS, expect
from support.running import state_of

# Holds back one reply that has already arrived, so that aborting its request cannot stop it.
HOLD_BACK = """
const realFetch = fetch;
window.fetch = async (path, options) => {
  const response = await realFetch(path, options);
  if (!path.includes("id=first")) return response;
  const text = await response.text();
  document.documentElement.dataset.held = "";
  await new Promise((resolve) => (window.release = resolve));
  return { ok: true, status: 200, text: async () => text };
};
"""


def test_a_late_reply_does_not_overwrite_a_newer_selection(console):
    recording.given_segment(
        recording.line(id="first", tool="probe.first"),
        recording.line(id="second", tool="probe.second"),
    )
    console.page.add_init_script(HOLD_BACK)
    console.open(view="calls")
    selected = console.panel("Selected call")
    console.link("probe.first").click()
    expect(console.page.locator("html[data-held]")).to_be_attached()
    console.link("probe.second").click()
    expect(selected).to_contain_text("probe.second")
    console.page.evaluate("release()")
    console.refresh()
    assert "probe.second" in selected.text_content()

    # Nor does the older selection stay on show while the newer one is on its way.
    console.link("probe.first").click()
    expect(selected).to_contain_text("Loading")
    assert "probe.second" not in selected.text_content()


def test_a_request_to_a_stuck_runtime_ends_at_its_deadline_and_the_page_recovers(console):
    console.open()
    packages, serve = console.panel("Packages"), console.server.process
    serve.send_signal(signal.SIGSTOP)
    try:
        processes.block_until(lambda: state_of(serve.pid) == "T")
        console.advance(REFRESH_SECONDS + 9)
        expect(console.freshness).to_have_text("Stale")
        console.advance(1)
        expect(packages).to_contain_text("The runtime did not answer within 10 s.")
        expect(console.freshness).to_have_text("No answer")
    finally:
        serve.send_signal(signal.SIGCONT)
    console.refresh()
    expect(console.freshness).to_have_text("Live")
    expect(packages).not_to_contain_text("Stale")


def test_data_is_kept_but_marked_stale_once_the_runtime_has_stopped(console):
    console.open()
    before = console.rows("Packages")
    expect(console.freshness).to_have_text("Live")
    expect(console.page.locator("main")).not_to_contain_text("Stale")
    console.server.process.terminate()
    console.server.process.wait()
    console.refresh()
    for title in ("Calls over time", "Packages"):
        assert "Stale. As of " in console.panel(title).text_content()
    expect(console.freshness).to_have_text("No answer")
    assert console.rows("Packages") == before

    console.link("Processes").click()  # which must not pass for a runtime with no workers
    expect(console.panel("Processes")).to_have_text("ProcessesThe runtime cannot be reached.")


def test_a_paused_page_asks_nothing_and_goes_stale(console):
    console.open()
    console.page.get_by_role("button", name="Pause").click()
    expect(console.freshness).to_have_text("Paused")
    console.advance(11)
    assert console.page.locator("body[data-busy]").count() == 0
    expect(console.panel("Packages")).to_contain_text("Stale.")
    console.page.get_by_role("button", name="Resume").click()
    expect(console.freshness).to_have_text("Live")


def test_a_wrong_token_shows_nothing_and_the_right_one_can_then_be_typed(console):
    page = console.page
    for wrong in ("wrong", "\N{SNOWMAN}"):
        console.open(token=wrong)
        expect(page.get_by_role("alert")).to_have_text("The runtime refused that token.")
        assert "probe" not in page.content()
        assert page.evaluate("sessionStorage.length") == 0
    page.get_by_label("Token").fill(f" {console.server.token} ")
    page.keyboard.press("Enter")
    expect(console.link("probe")).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert "probe" not in page.content()
    assert page.evaluate("sessionStorage.length") == 0


def test_the_token_leaves_the_address_bar_and_is_sent_only_as_a_header(console):
    page, token = console.page, console.server.token
    console.open(view="nodes")
    assert page.evaluate("location.href") == f"{console.server.url}/#view=nodes"
    page.reload()
    expect(console.panel("Nodes")).to_contain_text("no fleet")
    assert token not in page.content()
    assert page.context.storage_state() == {"cookies": [], "origins": []}
    for request in console.requests:
        assert (request.method, token in request.url.partition("#")[0]) == ("GET", False)
        carriers = [name for name, value in request.headers.items() if token in value]
        assert carriers == (["authorization"] if "/api/" in request.url else [])


def test_the_browser_itself_would_refuse_markup_and_another_origin(console):
    console.open()
    attempt = "try { document.body.innerHTML = '<p>' } catch (error) { error.name }"
    assert console.page.evaluate(attempt) == "TypeError"
    # The test's own server, by a name that makes it another origin.
    elsewhere = console.server.url.replace("127.0.0.1", "localhost")
    refused = """url => new Promise((resolve) => {
        document.onsecuritypolicyviolation = (event) => resolve(event.effectiveDirective);
        fetch(url).catch(() => {});
    })"""
    assert console.page.evaluate(refused, elsewhere) == "connect-src"
    console.page.close()
    console.faults.clear()
