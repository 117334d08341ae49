"""Properties of the byte budget and the UTF-8 edge, under any chunking."""

from itertools import pairwise

from hypothesis import example, given
from hypothesis import strategies as st

from supervisor._engine.model.capture import STDERR, STDOUT, Capture, decode_ends, decode_prefix

writes = st.lists(st.tuples(st.sampled_from([STDOUT, STDERR]), st.binary(max_size=12)))
limits = st.integers(0, 60)
cuts = st.lists(st.integers(0, 60))
texts = st.text(st.sampled_from("a\0\né€\ufffd😀") | st.characters(codec="utf-8"), max_size=15)
# A stray continuation, a byte never used, overlong forms, a surrogate, past U+10FFFF, cut short.
NEVER_VALID = [
    b"\x80",
    b"\xff",
    b"\xc0\xaf",
    b"\xe0\x80\x80",
    b"\xed\xa0\x80",
    b"\xf4\x90",
    b"\xe2a",
]


def captured(limit, chunks, sink=None, tail_bytes=0):
    capture = Capture(limit, sink, tail_bytes)
    for stream, chunk in chunks:
        capture.add(stream, chunk)
    return capture


def chunked(data, positions):
    edges = [0, *sorted(positions), len(data)]
    return [(STDOUT, data[start:end]) for start, end in pairwise(edges)]


@given(limits, writes)
@example(3, [(STDOUT, b"ab"), (STDERR, b"c"), (STDOUT, b"")])
@example(3, [(STDOUT, b"ab"), (STDERR, b"c"), (STDOUT, b"d")])
def test_the_first_bytes_to_arrive_are_kept_and_all_are_counted(limit, chunks):
    arrived = [(stream, byte) for stream, chunk in chunks for byte in chunk]
    capture = captured(limit, chunks)
    assert capture.overflowed == (len(arrived) > limit)
    for stream in (STDOUT, STDERR):
        assert capture.kept[stream] == bytes(b for s, b in arrived[:limit] if s == stream)
        assert capture.counts[stream] == sum(s == stream for s, _ in arrived)


@given(limits, writes)
def test_a_sink_gets_what_would_have_been_kept(limit, chunks):
    sunk = []
    capture = captured(limit, chunks, lambda *write: sunk.append(write))
    assert captured(limit, sunk).kept == captured(limit, chunks).kept
    assert not captured(limit, sunk).overflowed
    assert all(chunk for _, chunk in sunk)
    assert capture.kept == (b"", b"")


@given(texts, limits, cuts)
def test_valid_text_gives_every_whole_character_that_fits(text, limit, positions):
    capture = captured(limit, chunked(text.encode(), positions))
    fits = max(n for n in range(len(text) + 1) if len(text[:n].encode()) <= limit)
    assert decode_prefix(capture.kept[STDOUT], whole=not capture.overflowed) == (text[:fits], False)


@given(texts, st.sampled_from(NEVER_VALID), st.binary(max_size=8), cuts, st.booleans())
def test_text_ends_at_the_first_bad_byte(text, bad, rest, positions, whole):
    capture = captured(1000, chunked(text.encode() + bad + rest, positions))
    assert decode_prefix(capture.kept[STDOUT], whole=whole) == (text, True)


@given(texts, st.characters(min_codepoint=0x80, codec="utf-8"), st.integers(1, 3), st.booleans())
def test_a_last_character_cut_short_is_invalid_only_in_a_whole_stream(text, last, kept, whole):
    partial = last.encode()[:-1][:kept]
    assert decode_prefix(text.encode() + partial, whole=whole) == (text, whole)


@given(st.binary(max_size=20), st.booleans())
def test_any_bytes_give_a_true_prefix_and_no_silent_loss(data, whole):
    text, invalid = decode_prefix(data, whole=whole)
    assert data.startswith(text.encode())
    lost = len(data) - len(text.encode())
    assert lost > 0 if invalid else lost <= (0 if whole else 3)


def ends(data, limit, tail_bytes, positions, *, replace):
    capture = captured(limit, chunked(data, positions), tail_bytes=tail_bytes)
    head, tail = capture.kept[STDOUT], capture.tails[STDOUT]
    return decode_ends(head, tail, len(data), tail_bytes, whole=True, replace=replace)


@given(limits, st.integers(1, 20), writes)
def test_a_tail_is_the_end_of_what_the_head_left(limit, tail_bytes, chunks):
    capture = captured(limit, chunks, tail_bytes=tail_bytes)
    assert capture.kept == captured(limit, chunks).kept
    for stream in (STDOUT, STDERR):
        whole = b"".join(chunk for s, chunk in chunks if s == stream)
        assert capture.tails[stream] == whole[len(capture.kept[stream]) :][-tail_bytes:]


@given(texts, st.integers(0, 20), st.integers(1, 20), cuts, st.booleans())
@example("a€b", 2, 4, [], False)
@example("a€b", 2, 3, [], True)
def test_head_and_tail_of_valid_text_hold_every_whole_character_that_fits(
    text, limit, tail_bytes, positions, replace
):
    head = text.encode()[:limit].decode(errors="ignore")
    tail = text[len(head) :].encode()[-tail_bytes:].decode(errors="ignore")
    assert ends(text.encode(), limit, tail_bytes, positions, replace=replace) == (head, tail, False)


mixed = st.lists(st.sampled_from([*NEVER_VALID, *map(str.encode, "aé€😀")])).map(b"".join)


@given(mixed, st.integers(0, 20), st.integers(1, 20), cuts)
def test_head_and_tail_of_any_bytes_are_true_and_never_overlap(data, limit, tail_bytes, positions):
    head, tail, invalid = ends(data, limit, tail_bytes, positions, replace=False)
    assert data.startswith(head.encode())
    assert data[len(head.encode()) :][-tail_bytes:].endswith(tail.encode())
    assert invalid or len(data) > limit or head.encode() == data


@given(mixed, st.integers(0, 20), cuts)
def test_with_room_for_all_replacing_loses_nothing_at_the_seam(data, limit, positions):
    head, tail, invalid = ends(data, limit, len(data) + 1, positions, replace=True)
    assert head + tail == data.decode(errors="replace")
    assert invalid == ("\ufffd" in head + tail)
