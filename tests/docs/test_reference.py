"""The manual's links lead somewhere, and its reference has every command and flag."""

import re

import click

from supervisor.cli._app import _supervisor
from support import cli
from support.manual import ROOT, Page

PATHS = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]
PAGES = {path: Page(path.read_text()) for path in PATHS}
SHARED_FLAGS = {"--json", "--workspace", "--state"}


def leads_somewhere(path, link):
    file, _, anchor = link.partition("#")
    target = (path.parent / file).resolve() if file else path
    return target.exists() and (not anchor or anchor in PAGES[target].anchors())


def test_every_link_leads_somewhere():
    links = [(path, link) for path, page in PAGES.items() for link in page.links()]
    ours = [(path, link) for path, link in links if "://" not in link]
    assert [(path.name, link) for path, link in ours if not leads_somewhere(path, link)] == []


def test_the_readme_lists_every_page():
    listed = {ROOT / link for link in PAGES[ROOT / "README.md"].links()}
    assert set(ROOT.glob("docs/*.md")) <= listed


def commands(group=_supervisor, prefix=""):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def test_each_command_is_listed_with_exactly_its_flags():
    text = (ROOT / "docs/operating.md").read_text()
    table, _, after = text.partition("\n## exec\n")
    rows = [line.split("|")[1:] for line in table.splitlines() if line.count("|") == 5]
    for name, command in commands():
        [flags] = [row[2] for row in rows if re.search(f"`{name}[ `]", row[0])]
        if name == "exec":
            flags = after.partition("\n## ")[0]
        spellings = (flag for each in command.params for flag in each.secondary_opts or each.opts)
        taken = {flag for flag in spellings if flag.startswith("--")}
        assert set(re.findall(r"`(--[a-z-]+)", flags)) | SHARED_FLAGS == taken, name


def test_the_help_cuts_no_summary_short():
    assert re.findall(r".*\w\.\.\.$", cli.run("--help").stdout, re.MULTILINE) == []
