"""Whole messages over a stream socket."""

import contextvars
import socket

import pytest
import trio
import trio.testing
from hypothesis import given
from hypothesis import strategies as st

from supervisor._common.channel import Channel
from supervisor._common.frames import FrameReader, frame
from supervisor._common.limits import MESSAGE_BYTES
from supervisor.errors import SupervisorError

MORE_THAN_A_SOCKET_HOLDS = bytes(range(256)) * 16_000


@pytest.fixture
async def ends():
    channels = [Channel(end) for end in socket.socketpair()]
    yield channels
    for channel in channels:
        channel.close()


@given(st.lists(st.binary(max_size=20)), st.integers(1, 30))
def test_messages_survive_any_chunking(messages, size):
    stream, reader, read = b"".join(map(frame, messages)), FrameReader(), []
    for offset in range(0, len(stream), size):
        reader.feed(stream[offset : offset + size])
        read += iter(reader.next, None)
    assert read == messages


def test_a_length_past_the_limit_is_refused_before_its_bytes_come():
    at_the_limit, past_it = FrameReader(), FrameReader()
    at_the_limit.feed(MESSAGE_BYTES.to_bytes(4))
    past_it.feed((MESSAGE_BYTES + 1).to_bytes(4))
    assert at_the_limit.next() is None
    with pytest.raises(SupervisorError, match="TOO_LARGE"):
        past_it.next()


async def test_messages_stay_whole_and_in_order_though_the_sender_is_cancelled(ends):
    ours, theirs = ends
    messages = [b"first", MORE_THAN_A_SOCKET_HOLDS, b"", b"last"]
    with trio.CancelScope() as scope:
        scope.cancel()
        for message in messages:
            ours.send(message)
        await ours.flush()
    assert ours.backed_up
    assert [await theirs.receive() for _ in messages] == messages
    await ours.flush()
    assert not ours.backed_up


async def test_a_peer_that_leaves_mid_message_reads_as_the_end(ends):
    ours, theirs = ends
    ours.send(MORE_THAN_A_SOCKET_HOLDS)
    theirs.send(b"whole")
    theirs.send(MORE_THAN_A_SOCKET_HOLDS)
    theirs.close()
    await ours.flush()
    await theirs.flush()
    assert [await ours.receive(), await ours.receive()] == [b"whole", None]


async def test_what_has_arrived_is_still_read_after_stop_receiving(ends):
    ours, theirs = ends
    theirs.send(b"in time")
    ours.stop_receiving()
    theirs.send(b"too late")
    assert [await ours.receive(), await ours.receive()] == [b"in time", None]


async def serve_names(channel, heard, work):
    async def next_work():
        payload = await channel.receive()
        if payload is None:
            return None
        heard.append(payload)
        return lambda: work(payload)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(channel.serve, nursery, next_work)


async def test_work_that_waits_holds_up_no_other_and_leaves_it_no_context(ends, nursery):
    async def work(name):
        seen[name] = variable.get()
        variable.set(name)
        await trio.sleep_forever()

    ours, theirs = ends
    variable, seen = contextvars.ContextVar("variable", default=None), {}
    nursery.start_soon(serve_names, theirs, [], work)
    for name in (b"first", b"second", b"third"):
        ours.send(name)
        await trio.testing.wait_all_tasks_blocked()
    assert seen == {b"first": None, b"second": None, b"third": None}
    ours.close()
    await trio.testing.wait_all_tasks_blocked()


async def test_what_came_with_a_message_is_read_before_its_work_begins(ends):
    async def work(name):
        heard_by_then[name] = heard.copy()

    ours, theirs = ends
    heard, heard_by_then = [], {}
    ours.send(b"call")
    ours.send(b"cancel")
    ours.close()
    await serve_names(theirs, heard, work)
    assert heard_by_then[b"call"] == [b"call", b"cancel"]


async def test_the_last_message_of_a_batch_does_not_run_ahead_of_the_others(ends):
    async def work(name):
        tasks[name] = trio.lowlevel.current_task().name

    ours, theirs = ends
    tasks = {}
    ours.send(b"first")
    ours.send(b"last")
    ours.close()
    await serve_names(theirs, [], work)
    assert tasks[b"last"] == tasks[b"first"]  # neither ran in the listener, ahead of the other
