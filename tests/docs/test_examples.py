"""Every example in the manual, each page from top to bottom. `support.manual` has the rules."""

import contextlib
import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from supervisor._service.environments.libraries import WORKER_LIBRARIES
from support import cli, manual
from support.index import Index, repacked
from support.manual import ROOT, Page

PAGES = manual.read_pages("README.md", "CONTRIBUTING.md", "docs/**/*.md")

# An `sh` block is not run, so each of its lines must begin with one of these.
NOT_RUN = {
    "make ": "it builds or tests the checkout itself. The target must exist",
    "pip install ": "it needs a package index. tests/install does it",
    "python scripts/build_keeper.py ": "it needs ziglang. tests/install does it",
    "supervisor serve --http ": "it needs a fixed port, and never ends. tests/mcp_server runs it",
    "systemctl ": "it needs systemd, and root",
    "journalctl ": "the same",
    "ray start ": "Ray may run only with no route out. tests/support/cluster starts it so",
    "export RAY_": "the same",
    "claude mcp add ": "another product's command. Its server is that of the JSON, which is run",
    "codex mcp add ": "the same",
}
NEEDS_RAY = "docs/guides/fleet.md"  # tests/fleet follows it
# Pages whose `text` blocks are no examples.
NOT_CODE = {"docs/reference/architecture.md": "diagrams", "docs/reference/starters.md": "a format"}


def commands_not_run():
    blocks = (block for page in PAGES.values() for block in page.blocks if block.language == "sh")
    return [line for block in blocks for line in block.text.splitlines()]


def is_excused(name, block):
    if block.language == "sh":
        return all(line.startswith(tuple(NOT_RUN)) for line in block.text.splitlines())
    return block.language == "text" and name in NOT_CODE


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("one\n")
    author = "-c user.name=Test -c user.email=test@example.invalid"
    script = f"git init -q && git add . && git {author} commit -qm Begin"
    subprocess.run(script, shell=True, env=manual.environment(), check=True)


def examples_of(name):
    return [block for block in PAGES[name].blocks if not is_excused(name, block)]


@pytest.fixture
def index(name, tmp_path_factory, monkeypatch):
    """The only package index that an example reaches. It is empty unless the page needs it."""
    libraries = repacked(*WORKER_LIBRARIES, "pydantic") if '["pydantic' in PAGES[name].text else []
    with Index(libraries=libraries) as index:
        index.use_in_this_process(monkeypatch, tmp_path_factory.mktemp("uv"))
        yield


@pytest.mark.parametrize(
    "name", [name for name in PAGES if examples_of(name) and name != NEEDS_RAY]
)
def test_a_page_does_what_it_shows(name, workspace, index):
    blocks = examples_of(name)
    # With `serve`, the commands need not start a runtime each. The README is followed without it,
    # as its reader would.
    uses_runtime = any(re.search(r"\$ supervisor (promote|call)", each.text) for each in blocks)
    served = uses_runtime and name != "README.md"
    with cli.serving(env=manual.environment()) if served else contextlib.nullcontext():
        manual.follow(blocks)


def test_every_excuse_is_needed():
    for start in NOT_RUN:
        assert any(line.startswith(start) for line in commands_not_run()), start
    for name in NOT_CODE:
        assert any(block.language == "text" for block in PAGES[name].blocks), name


def test_the_make_targets_exist():
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    text = "\n".join(page.text for page in PAGES.values())
    named = re.findall(r"`make ([\w-]+)", text)
    named += re.findall(r"^make ([\w-]+)", "\n".join(commands_not_run()), re.MULTILINE)
    assert named
    assert set(named) <= set(targets)


def test_agents_are_given_the_server_that_is_run():
    [block] = [block for block in PAGES["docs/guides/agents.md"].blocks if block.language == "json"]
    [server] = json.loads(block.text)["mcpServers"].values()
    lines = [line for line in commands_not_run() if " mcp add supervisor -- " in line]
    given = {line.partition(" -- ")[2] for line in lines}
    assert given == {shlex.join([server["command"], *server["args"]])}


@pytest.mark.parametrize(
    ("language", "text", "complaint"),
    [
        ("console", "$ echo one\ntwo", "the page shows"),
        ("console", "$ echo one", "the page shows"),
        ("console", "$ echo one; echo two\none", "the page shows"),
        ("console", "$ false", "exited with 1"),
        ("console", "$ echo error: X\nerror: X", "exited with 0"),
        ("console", "echo one", "no way to run"),
        ("python", "print(1)  # 2", "it printed"),
        ("python", "1 / 0", "ZeroDivisionError"),
        ("python", "# unused.py\npass", "no later block"),
        ("python", "# from Makefile\npass  # not there", "does not hold"),
        ("json", "{", "Expecting"),
        ("ini", "Type=notify", "no section"),
        ("sh", "true", "no way to run"),
        ("", "true", "no way to run"),
    ],
)
def test_a_wrong_example_fails(language, text, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [block] = Page(f"```{language}\n{text}\n```\n").blocks
    assert not is_excused("README.md", block)
    with pytest.raises(Exception, match=complaint):
        manual.follow([block])
