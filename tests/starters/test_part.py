"""`PartBuilder`, with real commands."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.errors import SupervisorError
from supervisor.exec import open_supervisor
from supervisor.sdk import Part, PartBuilder
from support.running import FLOOD, SLEEP, failure, sh

PRECEDENCE = ["signaled", "failed", "host_limited", "clipped", "lossy", "complete"]


async def lines(runner, argv, limit=10, **options):
    part = PartBuilder()
    records = part.clip(part.split(await part.run(runner, argv, **options)), limit, "limit")
    return part.build([part.decode(*record)[0][0] for record in records])


async def test_each_way_that_a_command_ends_has_its_state():
    cases = [
        (r"printf 'a\nb\n'", {"limit": 2, "max_bytes": 4}, "complete", ["a", "b"], None),
        ("true", {}, "complete", [], None),
        ("exit 1", {"ok_codes": (0, 1)}, "complete", [], None),
        (r"printf 'a\351\n'", {}, "lossy", ["a\ufffd"], "U+FFFD"),
        (r"printf 'a\nb\nc\n'", {"limit": 2}, "clipped", ["a", "b"], "limit=2"),
        (r"printf 'a\nb\nhalf'", {"limit": 2, "max_bytes": 6}, "host_limited", ["a", "b"], "cut"),
        (FLOOD, {"limit": 1, "max_bytes": 9}, "host_limited", ["y"], "limit=1"),
        (r"printf 'a\nhalf'", {}, "failed", ["a"], "dropped"),
        ("echo a; echo oh >&2; exit 3", {"check": True}, "failed", ["a"], "exited with 3: oh"),
        ("exit 3", {}, "failed", None, "exited with 3"),
        (SLEEP, {"timeout": 0.05}, "failed", None, "EXEC_TIMEOUT"),
        ("true", {"cwd": "/dev/null/none"}, "failed", None, "EXEC_SPAWN"),
        (r"printf 'a\nhalf'; kill -KILL $$", {}, "signaled", ["a"], "SIGKILL"),
    ]
    async with open_supervisor() as runner:
        for script, options, state, value, said in cases:
            part = await lines(runner, sh(script), **options)
            assert (part.state, part.value) == (state, value), script
            assert said in part.detail if said else part.detail is None


async def test_what_concerns_the_whole_call_is_raised():
    async with open_supervisor() as runner:
        await failure("INVALID_ARGUMENT", lines(runner, "true"))
        await runner.aclose()
        await failure("EXEC_DISPOSED", lines(runner, ["true"]))


def test_the_first_state_that_applies_wins_and_every_note_is_kept():
    for first, second in itertools.permutations(PRECEDENCE, 2):
        part = PartBuilder()
        part.note(first, first)
        part.note(second, second)
        worse, better = sorted([first, second], key=PRECEDENCE.index)
        assert part.build(1) == Part(worse, 1, f"{worse}\n{better}")


def test_a_detail_is_bounded_and_is_text():
    part = PartBuilder()
    for number in range(1000):
        part.note("clipped", f"caf\udce9 {number}")
    detail = part.build(None).detail
    assert detail.encode().count(b"\n") == 10
    assert detail.endswith("And 990 more.")


def test_an_unknown_state_and_a_negative_limit_are_refused():
    with pytest.raises(SupervisorError, match="INVALID_ARGUMENT"):
        PartBuilder().note("done", "")
    with pytest.raises(SupervisorError, match="INVALID_ARGUMENT"):
        PartBuilder().clip([], -1, "limit")


def test_clipping_looks_one_record_ahead_and_no_further():
    part, endless = PartBuilder(), itertools.count()
    assert part.clip(endless, 3, "limit") == [0, 1, 2]
    assert (part.state, next(endless)) == ("clipped", 4)


@given(st.lists(st.tuples(st.binary(max_size=3), st.binary(max_size=3)), max_size=4), st.data())
def test_any_prefix_splits_into_whole_records_and_a_cut_is_flagged(records, data):
    records = [tuple(field.replace(b"\0", b"\n") for field in record) for record in records]
    encoded = [b"%s\0%s\0" % record for record in records]
    ends = list(itertools.accumulate(map(len, encoded)))
    cut = data.draw(st.integers(0, sum(map(len, encoded))))
    part = PartBuilder()
    kept = list(part.split(b"".join(encoded)[:cut], rb"(.*?)\0(.*?)\0"))
    assert kept == records[: sum(end <= cut for end in ends)]
    assert part.state == ("complete" if cut in (0, *ends) else "failed")


@given(st.text("aé€😀\n", max_size=8), st.integers(0, 20))
def test_clipped_text_is_a_prefix_in_whole_lines_or_else_characters(text, limit):
    part, data = PartBuilder(), text.encode()
    kept = part.clip_text(data, limit, "limit")
    prefixes = [text[:n] for n in range(len(text) + 1) if len(text[:n].encode()) <= limit]
    whole = [prefix for prefix in prefixes if prefix == text or prefix.endswith("\n")]
    assert kept.decode() == (whole or prefixes)[-1]
    assert part.state == ("complete" if kept == data else "clipped")


def test_a_real_replacement_character_is_not_a_loss():
    part = PartBuilder()
    assert part.decode("\ufffd".encode()) == (["\ufffd"], False)
    assert part.state == "complete"
