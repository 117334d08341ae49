"""A program that was written against any release keeps working."""

from pathlib import Path

import pytest

from support import surface

RELEASED = Path(__file__).with_name("released.txt").read_text().splitlines()
COLLECTORS = {
    "python": surface.python_names,
    "flag": surface.flags,
    "json": surface.json_fields,
    "mcp": surface.mcp_tools,
}


@pytest.mark.parametrize("kind", COLLECTORS)
def test_nothing_that_was_released_has_disappeared(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    released = {fact for fact in RELEASED if fact.startswith(f"{kind} ")}
    assert released
    today = set(COLLECTORS[kind]())
    assert sorted(fact for fact in released - today if not needs_less(fact, today)) == []


def needs_less(fact, today):
    """A parameter that was required may have gained a default."""
    subject, needs, names = fact.rstrip(")").partition("needs only (")
    now = [
        each.rstrip(")").partition(needs)[2]
        for each in today
        if needs and each.startswith(subject + needs)
    ]
    return bool(now) and set(filter(None, now[0].split(", "))) <= set(names.split(", "))
