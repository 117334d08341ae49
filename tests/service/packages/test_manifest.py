"""What a package says of itself, and what staging tells its author."""

import textwrap

import pytest

from supervisor._common.bundle import SCRIPT, Contents
from supervisor._common.manifest import Manifest, manifest_of
from supervisor._service.packages.warnings import warnings_about_source
from support.versions import refusal


def script(text):
    return Contents({SCRIPT: textwrap.dedent(text).encode()})


def with_header(*lines, code=""):
    return script("".join(f"# {line}\n" for line in ("/// script", *lines, "///")) + code)


def folder(**files):
    named = {name.replace("_DOT_", "."): text.encode() for name, text in files.items()}
    return Contents({"__init__.py": b"", **named})


def warnings(contents):
    return warnings_about_source("demo", contents, manifest_of(contents))


@pytest.mark.parametrize(
    "table", ["[tool.supervisor]", "[ tool . supervisor ] # ours", "tool.supervisor = {}"]
)
def test_a_header_counts_only_with_our_table(table):
    assert manifest_of(with_header('dependencies = ["a"]', table)).dependencies == ["a"]
    for ignored in ('dependencies = ["a"]', "not TOML at all"):
        assert manifest_of(with_header(ignored)) == Manifest()
        [warning] = warnings(with_header(ignored))
        assert "was ignored" in warning


def test_a_header_may_follow_other_lines_and_have_blank_ones():
    text = """\
        #!/usr/bin/env python
        # /// script\t
        # requires-python = ">=3.11"
        #
        #[tool.supervisor]
        # loop = "asyncio"
        # ///
        # A comment of the author's.
    """
    assert manifest_of(script(text)) == Manifest([], ">=3.11", "asyncio")


def test_a_folder_is_described_by_its_pyproject():
    text = '[project]\ndependencies = ["a>1"]\n[tool.supervisor]\nloop = "trio"\n[tool.ruff]'
    assert manifest_of(folder(pyproject_DOT_toml=text)) == Manifest(["a>1"], loop="trio")
    assert manifest_of(folder()) == Manifest()


@pytest.mark.parametrize(
    ("contents", "why"),
    [
        (with_header("[tool.supervisor]", "loop = asyncio"), "line 3"),
        (with_header("[tool.supervisor]", 'loop = "uvloop"'), '"trio" or "asyncio"'),
        (with_header("[tool.supervisor]", 'dependencies = ["a"]'), "above that table"),
        (with_header("[tool.supervisor]", 'lop = "trio"'), "has no `lop`"),
        (with_header('dependencies = "a"', "[tool.supervisor]"), "a list of strings"),
        (folder(pyproject_DOT_toml='[project]\ndynamic = ["dependencies"]'), "Dynamic"),
        (folder(pyproject_DOT_toml="project = 1"), "must be a table"),
        (folder(pyproject_DOT_toml="number = " + "1" * 5000), "as TOML"),
    ],
)
def test_a_manifest_that_cannot_be_understood_is_refused_with_the_cause(contents, why):
    assert why in refusal("INVALID_ARGUMENT", manifest_of, contents).message


@pytest.mark.parametrize(
    "code", ["import asyncio", "import os, asyncio as a", "def f():\n  from asyncio.tasks import x"]
)
def test_a_source_that_imports_only_asyncio_is_told_the_line_to_add(code):
    [warning] = warnings(script(code))
    assert '# [tool.supervisor]\n# loop = "asyncio"' in warning
    [warning] = warnings(folder(helper_DOT_py=code))
    assert 'pyproject.toml:\n[tool.supervisor]\nloop = "asyncio"' in warning
    assert warnings(script(f"{code}\nimport trio")) == []
    assert warnings(with_header("[tool.supervisor]", 'loop = "trio"', code=code)) == []


def test_an_import_in_a_comment_a_docstring_or_a_test_gives_no_warning():
    assert warnings(script('"""\nimport asyncio\n"""\n# import numpy\nx = "import a"')) == []
    assert warnings(folder(test_demo_DOT_py="import pytest", a_DOT_py="import demo.b")) == []


def test_an_import_that_the_version_does_not_hold_is_named():
    [warning] = warnings(script("import json, helper\nfrom numpy.linalg import norm"))
    assert "It imports helper, numpy, which this version does not hold" in warning
    [warning] = warnings(folder(helper_DOT_py="", a_DOT_py="import helper"))
    assert "`from . import helper`" in warning


def test_a_header_is_found_far_down_a_file():
    """It hangs if the time grows with the square or the cube of the line's number."""
    header = with_header('dependencies = ["a"]', "[tool.supervisor]").files[SCRIPT]
    assert manifest_of(Contents({SCRIPT: b"x = 1\n" * 500_000 + header})).dependencies == ["a"]


def test_a_header_that_was_moved_into_a_folder_is_said_to_be_ignored():
    source = with_header('dependencies = ["a"]', "[tool.supervisor]").files[SCRIPT]
    [warning] = warnings(Contents({"__init__.py": source}))
    assert "header of its __init__.py was ignored" in warning and "pyproject.toml" in warning
