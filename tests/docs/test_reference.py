"""The manual's links lead somewhere, and its reference leaves out no part of the product."""

import importlib
import inspect
import os
import re
import typing

import click
import pytest

from supervisor._api import Record
from supervisor._common import codes
from supervisor.cli._app import _supervisor
from supervisor.client import AsyncClient
from support import cli
from support.manual import ROOT, read_pages

PAGES = read_pages("README.md", "CONTRIBUTING.md", "docs/**/*.md", "examples/*/README.md")
PUBLIC_MODULES = [
    "client",
    "errors",
    "exec",
    "exec.aio",
    "exec.blocking",
    "fleet",
    "fleet.aio",
    "fleet.blocking",
    "runtime",
    "sdk",
    "testing",
]
SHARED_FLAGS = {"--json", "--workspace", "--state"}


def leads_somewhere(path, link):
    file, _, anchor = link.partition("#")
    target = os.path.normpath(os.path.join(os.path.dirname(path), file)) if file else path
    return (ROOT / target).exists() and (not anchor or anchor in PAGES[target].anchors())


def test_every_link_leads_somewhere():
    links = [(path, link) for path, page in PAGES.items() for link in page.links()]
    ours = [(path, link) for path, link in links if "://" not in link]
    assert [(path, link) for path, link in ours if not leads_somewhere(path, link)] == []


def test_the_readme_lists_every_page():
    manual = {path for path in PAGES if path.startswith("docs/")}
    assert manual - set(PAGES["README.md"].links()) == set()


def test_the_map_of_the_source_has_every_layer_and_no_other():
    layers = {path.parent.name for path in ROOT.glob("src/supervisor/*/__init__.py")}
    table = PAGES["CONTRIBUTING.md"].text.partition("| its job |")[2].partition("\n\n")[0]
    assert set(re.findall(r"`(\w+)/`", table)) == layers


def test_every_error_code_is_explained():
    text = PAGES["docs/reference/errors.md"].text + PAGES["docs/reference/exec.md"].text
    explained = set(re.findall(r"^\| `([A-Z][A-Z0-9_]+)` \|", text, re.MULTILINE))
    assert explained == {name for name in vars(codes) if name.isupper()}


def in_api_reference():
    text = "\n".join(page.text for page in PAGES.values())
    return set(re.findall(r"^::: (\S+)", text, re.MULTILINE))


@pytest.mark.parametrize("module", PUBLIC_MODULES)
def test_the_api_reference_has_every_public_name(module):
    names = importlib.import_module(f"supervisor.{module}").__all__
    assert {f"supervisor.{module}.{name}" for name in names} - in_api_reference() == set()


def records_in(annotation):
    """The records that a value of this type may hold, at any depth."""
    parts = typing.get_args(annotation)
    if inspect.isclass(annotation) and issubclass(annotation, Record):
        yield f"{annotation.__module__}.{annotation.__name__}"
        parts = typing.get_type_hints(annotation).values()
    for part in parts:
        yield from records_in(part)


def test_the_api_reference_has_every_record_that_a_method_returns():
    methods = inspect.getmembers(AsyncClient, inspect.iscoroutinefunction)
    results = [method.__annotations__["return"] for name, method in methods if name[0] != "_"]
    returned = {record for result in results for record in records_in(result)}
    assert returned == {name for name in in_api_reference() if name.startswith("supervisor._api.")}


def commands(group=_supervisor, prefix=""):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def test_each_command_is_listed_with_exactly_its_flags():
    text = PAGES["docs/reference/cli.md"].text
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
