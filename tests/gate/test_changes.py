"""What an operator is shown before approving another contract."""

import dataclasses

import pytest

from supervisor._api.contracts import ContractChanges
from supervisor._gate import changes
from supervisor._store.contracts import Contract, Control
from support.versions import refusal

TERMS = Contract("a" * 64, (Control("test_a", "b" * 64),), True, 120)
OLD = """\
LIMIT = 1
@pytest.fixture
def test_data(): return 1
async def test_a(): assert f() == LIMIT
class TestB:
    def test_b(self): assert g()
"""
SHARED = "code outside the tests changed, which can change any of them"


def between(new_source, new=TERMS, old_source=OLD):
    found = changes.between(TERMS, old_source and old_source.encode(), new, new_source.encode())
    return {how: names for how, names in found.items() if names}


@pytest.mark.parametrize(
    ("new", "shown"),
    [
        ("# a comment\n" + OLD.replace(" == ", "=="), {}),
        (OLD + "def test_c(): pass", {"added": ["test_c"]}),
        (OLD.replace("f() ==", "f() >="), {"changed": ["test_a"]}),
        (OLD.replace("async", "@pytest.mark.skip\nasync"), {"changed": ["test_a"]}),
        (
            OLD.replace("test_b", "test_c"),
            {"added": ["TestB::test_c"], "dropped": ["TestB::test_b"]},
        ),
        (OLD.replace("LIMIT = 1", "LIMIT = 2"), {"other": [SHARED]}),
        (OLD.replace("return 1", "return 2"), {"other": [SHARED]}),
        (OLD.replace("class", "@pytest.mark.skip\nclass"), {"other": [SHARED]}),
        (OLD + "del test_a", {"other": [SHARED]}),
        (OLD + "def test_a(): pass", {"changed": ["test_a"], "other": [SHARED]}),
        (
            OLD + "class TestB:\n    def test_c(self): pass",
            {"added": ["TestB::test_c"], "dropped": ["TestB::test_b"], "other": [SHARED]},
        ),
    ],
)
def test_every_change_of_code_is_shown_and_no_other(new, shown):
    assert between(new) == shown


def test_weaker_terms_are_shown():
    weaker = dataclasses.replace(TERMS, controls=(), needs_acceptance=False, timeout=5)
    assert between(OLD, weaker)["other"] == [
        "control dropped: bbbbbbbbbbbb::test_a",
        "acceptance is no longer required",
        "timeout: 5 s, was 120 s",
    ]


def test_removal_drops_every_test():
    assert between("", None)["dropped"] == ["test_a", "TestB::test_b"]


def test_nothing_is_claimed_of_a_damaged_contract():
    shown = str(ContractChanges.from_json(changes.between(TERMS, None, None, b"")))
    assert "is not known" in shown
    assert "no test is" not in shown


def test_a_contract_must_be_python():
    refusal("INVALID_ARGUMENT", changes.test_names, b"def test_a(:")
