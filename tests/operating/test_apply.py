"""What `apply` changes, what it asks approval for, and which descriptions it refuses."""

import codecs
import json
import os
import shutil
from pathlib import Path

import pytest

from supervisor._gate import runner
from supervisor._store import Starter, files
from support import cli, versions
from support.descriptions import (
    add_file,
    changes,
    contract,
    describe,
    given,
    last_events,
    recorded,
    serving,
    simulated_gate,
)
from support.packages import events
from support.running import failure
from support.versions import digest, kinds, opened, source

LOCK = Path("deploy/supervisor.lock")


@pytest.fixture(autouse=True)
def gate_without_pytest(monkeypatch):
    monkeypatch.setattr(runner, "run", simulated_gate)


def whole_state():
    location = cli.here()
    return versions.dump(location.database), versions.contents(location.hashes)


async def test_applying_twice_changes_nothing_and_the_earlier_description_undoes_it():
    first, second = describe("a1", "b1", folder="first"), describe("a2", "b1", folder="second")
    async with opened() as runtime:
        assert changes(await runtime.apply(first)) == [(None, "a1", None), (None, "b1", None)]
        before, workers = whole_state(), [await runtime.call(f"{name}.pid") for name in "ab"]
        assert changes(await runtime.apply(first)) == []
        assert whole_state() == before
        assert await runtime.call("a.pid") == workers[0]

        assert changes(await runtime.apply(second)) == [("a1", "a2", None)]
        assert await serving(runtime) == recorded() == ["a2", "b1"]
        assert changes(await runtime.apply(first)) == [("a2", "a1", None)]
        assert await serving(runtime) == recorded() == ["a1", "b1"]
        assert await runtime.call("b.pid") == workers[1]


async def test_a_dry_run_gives_the_plan_and_neither_changes_nor_runs_anything():
    given("a1", "c1")
    describe("a2", "b1", b=contract(needs_acceptance=True))
    Path("b1.gate").write_text("touch b1.pid")
    async with opened() as runtime:
        before = whole_state()
        plan = await runtime.apply("deploy", dry_run=True, prune=True)
        assert changes(plan) == [("a1", "a2", None), (None, "b1", "set"), ("c1", None, None)]
        assert [change.needs_approval for change in plan.changes] == [False, True, False]
        assert whole_state() == before
        assert list(Path().glob("*.pid")) == []
        assert (await runtime.apply("deploy", prune=True, approve=True)).changes == plan.changes


def test_a_cloned_description_is_applied_only_by_the_command(served_from_a_thread):
    describe("a1", folder=".")
    cli.refusal("NOT_FOUND", "call", "a.which")
    assert (events("."), Path("a1.pid").exists()) == ([], False)

    short = digest("a1")[:12]
    assert cli.run("apply", ".", "--dry-run").stdout == f"This would change:\n  a: {short} (new)\n"
    assert cli.document("apply", ".", "--reason", "go live")["changes"] == [
        {"package": "a", "digest": digest("a1"), "previous": None}
    ]
    assert events(".")[-1].reason == "go live"


async def test_a_runtime_does_not_apply_a_description_that_it_finds_as_it_starts():
    describe("a1", folder=".")
    async with opened() as runtime:
        await failure("NOT_FOUND", runtime.call("a.which"))
    assert events(".") == []


# Contracts.


async def test_replacing_or_removing_a_contract_needs_approval_and_a_first_one_does_not():
    given("a1", "b1")
    async with opened() as runtime:
        # As with `contract set`, the active version is not tested: it would fail.
        await runtime.apply(describe("a1", "b1", a=contract("a1", "a2", controls=["a2"])))
        assert recorded() == ["a1+", "b1"]
        before = whole_state()
        for weaker, shown in ({"a": contract()}, "replace"), ({}, "remove"):
            refused = runtime.apply(describe("a2", "b2", **weaker))
            error = await failure("APPROVAL_REQUIRED", refused)
            assert f"would {shown} the contract of a" in error.message
            assert "test_label" in error.message
            assert whole_state() == before

        # The contract in force refuses a2, and the description's own lets it pass.
        await runtime.apply(describe("a2", "b1", a=contract()), approve=True)
        assert last_events(3) == ["gate_passed a", "contract_set a", "promoted a"]
        applied = await runtime.apply(describe("a2", "b1"), approve=True)
        assert changes(applied) == [("a2", "a2", "removed")]
        assert recorded() == ["a2", "b1"]


async def test_approval_stands_for_acceptance_only_under_a_contract_that_is_new():
    strict = contract(needs_acceptance=True)
    async with opened() as runtime:
        await failure("APPROVAL_REQUIRED", runtime.apply(describe("a1", a=strict)))
        await runtime.apply("deploy", approve=True)

        refused = runtime.apply(describe("a2", a=strict), approve=True)
        error = await failure("APPROVAL_REQUIRED", refused)
        assert recorded() == ["a1+"]
        await runtime.accept(error.details["evidence"])
        await runtime.apply("deploy")
        assert recorded() == ["a2+"]


async def test_a_pass_under_a_contract_that_never_came_into_force_cannot_be_accepted():
    given("a1", "b1")
    async with opened() as runtime:
        await runtime.apply(describe("a1", a=contract("a2", needs_acceptance=True)))
        describe("a2", "b2", a=contract(), b=contract("b2"))
        await failure("GATE_FAILED", runtime.apply("deploy", approve=True))
        [passed] = [event for event in events(".", "a") if event.kind == "gate_passed"]
        await failure("CONFLICT", runtime.accept(passed.details["evidence"]))


# Pruning, and the rest of a package's state.


async def test_only_prune_removes_a_package_and_it_keeps_its_contract():
    given("a1", "b1")
    async with opened() as runtime:
        await runtime.apply(describe("a1", "b1", b=contract(), folder="both"))
        assert changes(await runtime.apply(describe("a1"))) == []
        assert await runtime.call("b.which") == "b1"
        assert changes(await runtime.apply("deploy", prune=True)) == [("b1", None, None)]
        await failure("NOT_FOUND", runtime.call("b.which"))
        assert changes(await runtime.apply("deploy", prune=True)) == []
        assert changes(await runtime.apply("both")) == [(None, "b1", None)]
        assert recorded() == ["a1", "b1+"]


async def test_a_pruned_starter_follows_the_releases_again_unless_it_needs_a_start():
    def release(*labels, opt_in=False):
        shipped = tuple(files.write("shipped", source(label)) for label in labels)
        return Starter(labels[0][0], shipped[-1], shipped, "shipped", opt_in)

    Path("shipped").mkdir()
    given("a3", "b3")
    starters = {"a": release("a1"), "b": release("b1", opt_in=True), "c": release("c1")}
    async with opened(starters=starters) as runtime:
        applied = await runtime.apply(describe(), prune=True)
        assert changes(applied) == [("a3", "a1", None), ("b3", None, None)]
        assert changes(await runtime.apply("deploy", prune=True)) == []
    async with opened(starters=starters | {"a": release("a1", "a2")}) as runtime:
        assert await runtime.call("a.which") == "a2"


async def test_a_stopped_package_stays_stopped_and_settings_stay_the_machines_own():
    given("a1")
    async with opened() as runtime:
        await runtime.config("b", {"region": "north"})
        await runtime.stop("a")
        await runtime.apply(describe("a2", "b1"))
        assert (await failure("UNAVAILABLE", runtime.call("a.which"))).details["stopped"]
        assert "north" in str((await runtime.config("b")).to_json())
        await runtime.start("a")
        assert await serving(runtime) == ["a2", "b1"]


async def test_a_canary_is_left_alone_finished_or_withdrawn_as_the_description_says():
    for name in "abc":
        versions.given(f"{name}1", staged=[f"{name}2"], package=name)
    async with opened() as runtime:
        for name in "abc":
            await runtime.promote(name, digest(f"{name}2"), canary=100)
        canaries = [await runtime.call(f"{name}.pid") for name in "ab"]
        await runtime.apply(describe("a1", "b2", "c3"))
        assert last_events(3) == ["promoted b", "canary_withdrawn c", "promoted c"]
        assert recorded() == ["a1", "b2", "c3"]
        assert await serving(runtime, "abc") == ["a2", "b2", "c3"]
        assert [await runtime.call(f"{name}.pid") for name in "ab"] == canaries


async def test_a_version_for_another_python_is_refused_as_stage_would_refuse_it():
    header = b'# /// script\n# requires-python = "<3"\n# [tool.supervisor]\n# ///\n'
    describe("a1", "b1")
    edit(digest("b1"), add_file("deploy", header + source("b1")))()
    async with opened() as runtime:
        error = await failure("INVALID_ARGUMENT", runtime.apply("deploy"))
    assert error.message.startswith("b cannot be installed")
    assert "requires Python <3" in error.message
    assert kinds("a") == []


# Damage. Each case spoils the entry `b`, which comes after a sound one.


def file_of(label):
    return Path(f"deploy/hashes/{digest(label)}.py")


def edit(old, new):
    def damage():
        assert old in LOCK.read_text()
        LOCK.write_text(LOCK.read_text().replace(old, new))

    return damage


def replace_with(make):
    def damage():
        file_of("b2").unlink()
        make(file_of("b2"))

    return damage


def version_of(data, kind="py"):
    return lambda: edit(digest("b2"), add_file("deploy", data, kind))()


ESCAPING = b'%supervisor bundle 1\n%file 0 "../x.py"\n\n%file 0 "__init__.py"\n\n'
B2 = f'      "digest": "{digest("b2")}",\n'
NO_FILE, CHANGED = "has no file for", "does not match its digest"

DAMAGED_ENTRIES = {
    "another digest": (edit(digest("b2"), "0" * 64), NO_FILE),
    "a short digest": (edit(digest("b2"), digest("b2")[:12]), "$.digest"),
    "a path as a digest": (edit(digest("b2"), f"../hashes/{digest('b2')}"), "$.digest"),
    "a missing version": (lambda: file_of("b2").unlink(), NO_FILE),
    "an edited version": (lambda: file_of("b2").write_bytes(source("b2", "#")), CHANGED),
    "an edited control": (lambda: file_of("b3").write_bytes(source("b3", "#")), CHANGED),
    "a huge file": (lambda: os.truncate(file_of("b2"), 2**30), CHANGED),
    "a FIFO": (replace_with(os.mkfifo), NO_FILE),
    "a folder": (replace_with(os.mkdir), NO_FILE),
    "a link to a device": (replace_with(lambda path: path.symlink_to("/dev/zero")), NO_FILE),
    "a link to another": (replace_with(lambda path: path.symlink_to(file_of("a2").name)), CHANGED),
    "a bundle that escapes": (version_of(ESCAPING, "bundle"), "no path inside a folder"),
    "a version never staged": (version_of(b"x = 1\r\n"), "as `stage` stores one"),
    "an unknown field": (edit(B2, B2 + '"settings": {},'), "unknown field `settings`"),
    "a missing field": (edit(B2, ""), "missing required field `digest`"),
    "no timeout": (edit('"timeout": 50', '"timeout": NaN'), "$.contract.timeout"),
    "a test with no name": (edit('"test_label"', '""'), "test's name"),
    "a lost comma": (edit(B2, B2.replace(",", "")), "line 10, near"),
    "a merge conflict": (edit(B2, f"<<<<<<< HEAD\n{B2}=======\n>>>>>>> x\n"), "merge conflict"),
}

DAMAGED_LOCKS = {
    "a path as a name": (edit('"b":', '"../b":'), "'../b' cannot name a package"),
    "a name twice": (edit('"b":', '"a":'), "'a' is in it twice"),
    "a newer format": (edit('"format": 1', '"format": 2, "more": 0'), "from a newer release"),
    "an unknown field": (edit('"format": 1', '"format": 1, "more": 0'), "must have only"),
    "an empty file": (lambda: LOCK.write_text(""), "line 1 is not JSON"),
    "no text": (lambda: LOCK.write_bytes(b'{"caf\xe9": 1}'), "not UTF-8"),
    "deep nesting": (lambda: LOCK.write_text("[" * 1_000_000), "is damaged"),
    "a huge file": (lambda: os.truncate(LOCK, 2**30), "over the limit"),
    "a FIFO": (lambda: (LOCK.unlink(), os.mkfifo(LOCK)), "not a regular file"),
}


async def refusals(cases):
    """The message for each case. None of them may change anything."""
    given("a1")
    messages = {}
    async with opened() as runtime:
        before = whole_state()
        for name, (damage, why) in cases.items():
            describe("a2", "b2", b=contract("b3", controls=["b3"]))
            damage()
            try:
                error = await failure("INVALID_ARGUMENT", runtime.apply("deploy"))
            finally:
                shutil.rmtree("deploy")
            assert why in error.message, name
            assert whole_state() == before, name
            messages[name] = error.message
    return messages


async def test_a_damaged_entry_is_named_and_nothing_is_changed():
    for name, message in (await refusals(DAMAGED_ENTRIES)).items():
        assert "entry 'b'" in message, name


async def test_a_damaged_lock_file_is_named_and_nothing_is_changed():
    for name, message in (await refusals(DAMAGED_LOCKS)).items():
        assert str(LOCK) in message, name


async def test_a_description_may_be_saved_with_crlf_and_a_bom_and_its_json_laid_out_anew():
    describe("a1", a=contract("a2", controls=["a2"]))
    LOCK.write_text(json.dumps(json.loads(LOCK.read_text()), sort_keys=True, indent="\t"))
    for path, data in versions.contents("deploy").items():
        path.write_bytes(codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n"))
    async with opened() as runtime:
        await runtime.apply("deploy")
    assert recorded() == ["a1+"]
