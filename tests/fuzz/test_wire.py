"""Garbage on a socket costs its sender, and nobody else."""

import contextlib
import json
import socket

import msgspec
import pytest
import trio
from hypothesis import example, given
from hypothesis import strategies as st

from fuzz.inputs import EDITS, JSON, edited, examples, pieces
from supervisor._api import REQUEST_TYPES
from supervisor._api.records import fields_of
from supervisor._common.frames import FrameReader, frame
from supervisor._engine import Spec
from supervisor._worker import protocol
from supervisor.errors import SupervisorError
from support import cli
from support.cli import connect
from support.packages import install, tuned_runtime
from support.running import failure


def read_frames(chunks):
    reader, read = FrameReader(), []
    try:
        for chunk in chunks:
            reader.feed(chunk)
            for payload in iter(reader.next, None):
                read.append(payload)  # one by one, since the next may raise
    except SupervisorError as error:
        return read, error.code
    return read, None


@examples(80)
@given(st.lists(st.binary(max_size=9), max_size=4), EDITS, st.integers(1, 9))
def test_a_damaged_stream_reads_alike_in_any_pieces_and_nothing_is_made_up(messages, edits, size):
    stream = edited(b"".join(map(frame, messages)), edits)
    read, code = read_frames([stream])
    assert (read, code) == read_frames(pieces(stream, size))
    assert code in (None, "TOO_LARGE")
    assert stream.startswith(b"".join(map(frame, read)))


MESSAGES = [
    protocol.Hello(1, "1.0"),
    protocol.Ready([protocol.ToolInfo("p.t", "", {"a": [1]}, None, 1.5, True, False, False)]),
    protocol.RunCommand(1, 2, Spec((b"true",), b"/", {b"A": b"b"})),
    protocol.AskJob(1, 2, "write", [b"text"]),
    protocol.ToolAnswer(1, None, protocol.Fault.of(SupervisorError("CODE", "é", fact=1))),
]


@examples(100)
@given(st.sampled_from(MESSAGES), EDITS)
def test_a_damaged_message_raises_only_what_the_listener_expects(message, edits):
    assert protocol.decode_for_runtime(protocol.encode(message)) == message
    with contextlib.suppress(msgspec.DecodeError, ValueError):
        protocol.decode_for_runtime(edited(protocol.encode(message), edits))


BABBLES = """
@tool
async def babble(ctx, garbage: str):
    ctx._link._connection.send_encoded(bytes.fromhex(garbage))
    await trio.sleep(50)
"""


@examples(1)
@given(st.binary(max_size=6))  # too short for any message but a pong
def test_a_worker_that_talks_nonsense_is_ended(tmp_path_factory, garbage):
    async def check(workspace):
        async with tuned_runtime(workspace, workspace / "state") as runtime:
            await install(runtime, workspace, "p", BABBLES)
            call = runtime.call("p.babble", {"garbage": garbage.hex()})
            assert "not our protocol" in (await failure("WORKER_LOST", call)).message

    if garbage != protocol.encode(protocol.Pong()):
        trio.run(check, tmp_path_factory.mktemp("workspace"))


@pytest.fixture
def client(tmp_path, monkeypatch):
    """It keeps a runtime up."""
    monkeypatch.chdir(tmp_path)
    with connect(cli.here()) as client:
        yield client


SAMPLES = ["p", "p.t", "", "\udcff", "abc123", 1, -1, True, None, [], ["p"], {}]


def has_right_type(field, sample):
    try:
        return field.accepts(field.from_json(sample) if field.from_json else sample)
    except SupervisorError:
        return False


def request_for(op):
    """Half of them have the declared types, so that they get as far as their handler."""
    fields = fields_of(REQUEST_TYPES[op])
    anything = {field.name: st.sampled_from(SAMPLES) | JSON for field in fields}
    well_typed = {
        field.name: st.sampled_from([each for each in SAMPLES if has_right_type(field, each)])
        for field in fields
    }
    params = st.fixed_dictionaries(well_typed) | st.fixed_dictionaries(anything)
    return st.fixed_dictionaries({"id": JSON, "op": st.just(op), "params": params})


# These would end the runtime, start the shipped packages' workers, or write to any path.
OPS = sorted(REQUEST_TYPES.keys() - {"shutdown", "tools", "backup"})
REQUESTS = st.one_of(*map(request_for, OPS)).map(lambda request: json.dumps(request).encode())
PAYLOADS = REQUESTS | st.builds(edited, REQUESTS, EDITS)


@examples(60)
@given(st.lists(PAYLOADS.map(frame) | st.binary(max_size=8), max_size=3))
@example([frame(b"[" * 100_000)])
@example([frame(b'{"id": 1, "op": "watch", "params": {}}')] * 2)
def test_nothing_that_a_client_sends_ends_the_runtime(client, chunks):
    with cli.Wire() as wire, contextlib.suppress(ConnectionError):
        wire.socket.sendall(b"".join(chunks), socket.MSG_NOSIGNAL)
        wire.send("ps", id="last")
        if all(read_frames([chunk]) == ([chunk[4:]], None) for chunk in chunks):
            while (answer := wire.receive()) and answer["id"] != "last":
                assert answer.keys() & {"result", "error", "progress"}
        wire.socket.shutdown(socket.SHUT_WR)
        while wire.receive():
            pass
    assert client.request("ps")["pid"] == client.pid
