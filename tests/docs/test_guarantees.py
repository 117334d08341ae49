"""The guarantees page names real tests, both halves of each promise, and the sabotaged tests."""

import itertools
import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGE = (ROOT / "docs" / "reference" / "guarantees.md").read_text()


def without_case(test):
    return test.partition("[")[0]


def test_every_id_is_a_test_that_pytest_collects():
    named = set(re.findall(r"`(\S+::.+?)`", PAGE))
    files = sorted({test.partition("::")[0] for test in named})
    options = ["--collect-only", "-q", "--assert=plain", "-p", "no:cacheprovider"]
    argv = [sys.executable, "-m", "pytest", *options, *files]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert named
    assert named - set(map(without_case, done.stdout.splitlines())) == set()


def test_every_promise_has_a_bad_and_a_good_half():
    paragraphs = itertools.pairwise([*PAGE.split("\n\n"), ""])
    promises = [(promise, tests) for promise, tests in paragraphs if promise.startswith("**")]
    assert promises
    for promise, tests in promises:
        halves = set(re.findall(r"^- (\w+): `\S+::", tests, re.MULTILINE))
        assert "both" in halves or halves == {"bad", "good"}, promise


def test_the_marked_tests_are_those_with_a_sabotage():
    table = tomllib.loads((ROOT / "scripts" / "sabotage.toml").read_text())
    sabotaged = {without_case(entry["test"]) for entry in table.values()}
    assert set(re.findall(r"`(\S+)` †", PAGE)) == sabotaged
