"""Properties of a job's buffer, however its writes and reads fall."""

from hypothesis import given
from hypothesis import strategies as st

from supervisor._engine.model.unread import UnreadOutput

texts = st.text(st.sampled_from("a\né€😀"), max_size=30)
PIECES = [b"a", b"\x80", b"\xff", b"\xe2", b"\xe2\x82", b"\xed\xa0", "€".encode(), "😀".encode()]
mixed = st.lists(st.sampled_from(PIECES), max_size=30).map(b"".join)
capacities = st.integers(0, 12)
# A positive step writes so many bytes, and any other reads up to so many.
steps = st.lists(st.integers(-8, 8), max_size=40)


def follow(unread, data, schedule, *, text):
    """What a reader gets who always asks for what comes next: (cursor, start, piece)."""
    reads, cursor, unwritten = [], 0, data

    def step(size):
        nonlocal cursor, unwritten
        if size > 0 and not unread.holds_back:
            unread.add(unwritten[:size])
            unwritten = unwritten[size:]
        elif size <= 0:
            piece, start = unread.read(cursor, -size, text=text, complete=not unwritten)
            assert unread.read(cursor, -size, text=text, complete=not unwritten) == (piece, start)
            assert piece == data[start : start + len(piece)]
            reads.append((cursor, start, piece))
            cursor = start + len(piece)

    for size in [*schedule, *[1, -1] * (2 * len(data))]:
        step(size)
    assert (cursor, unread.end) == (len(data), len(data))  # so neither side was ever stuck
    return reads


@given(mixed, capacities, steps, st.booleans())
def test_unread_output_that_holds_the_writer_back_loses_nothing(data, capacity, schedule, text):
    reads = follow(UnreadOutput(capacity, drops=False), data, schedule, text=text)
    assert all(cursor == start for cursor, start, _ in reads)
    assert b"".join(piece for *_, piece in reads) == data
    if text:
        decoded = "".join(piece.decode(errors="replace") for *_, piece in reads)
        assert decoded == data.decode(errors="replace")


@given(texts, capacities, steps)
def test_dropping_accounts_for_every_byte_and_splits_no_character(text, capacity, schedule):
    reads = follow(UnreadOutput(capacity, drops=True), text.encode(), schedule, text=True)
    assert all(start >= cursor for cursor, start, _ in reads)
    dropped = sum(start - cursor for cursor, start, _ in reads)
    assert dropped + len("".join(p.decode() for *_, p in reads).encode()) == len(text.encode())


@given(st.lists(st.binary(max_size=12)), st.integers(4, 12))
def test_dropping_keeps_exactly_the_newest_bytes_and_never_holds_back(chunks, capacity):
    unread, data = UnreadOutput(capacity, drops=True), b"".join(chunks)
    unread.stop_holding_back(100)
    for chunk in chunks:
        unread.add(chunk)
        assert not unread.holds_back
    expected = (data[-capacity:], max(len(data) - capacity, 0))
    assert unread.read(0, 1000, text=False, complete=True) == expected


@given(texts, st.integers(0, 120), st.booleans())
def test_a_cursor_inside_a_character_moves_on_to_the_next(text, cursor, drops):
    unread, data = UnreadOutput(1000, drops=drops), text.encode()
    unread.add(data)
    cursor %= len(data) + 1
    rest = data[cursor:].decode(errors="ignore").encode()
    for _ in range(2):
        assert unread.read(cursor, 1000, text=True, complete=True) == (rest, len(data) - len(rest))
