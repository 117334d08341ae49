"""The MCP server's connection to its runtime, against a scripted runtime on the real socket."""

import contextlib
import json
import os
import socket

import pytest
import trio

from supervisor._api.calls import CallRequest
from supervisor._api.wire import PROTOCOL
from supervisor._common.address import short_path
from supervisor._common.channel import Channel
from supervisor._common.location import Location
from supervisor._engine import encode_environment
from supervisor._mcp.watcher import RuntimeWatcher
from supervisor.errors import SupervisorError

CALL = CallRequest("p.t", b"{}", [])


class Peer:
    def __init__(self, channel, workspace):
        self.channel = channel
        self._workspace = workspace

    def send(self, **message):
        self.channel.send(json.dumps(message).encode())

    def greet(self, serving=True):
        self.send(protocol=PROTOCOL, pid=0, serving=serving, workspace=self._workspace)

    async def receive(self):
        return json.loads(await self.channel.receive())

    async def welcome(self, serving=True):
        """Gives the environment that the watcher brought."""
        self.greet(serving)
        introduction = await self.receive()
        self.send(id=introduction["id"], result={})
        self.send(id=(await self.receive())["id"], progress={})
        return introduction["params"]["env"]

    async def wait_for_hang_up(self):
        while await self.channel.receive():
            pass


@contextlib.asynccontextmanager
async def watching(workspace, script):
    """`script` plays the runtime for each connection."""
    location = Location(workspace, workspace)

    async def serve():
        while True:
            await trio.lowlevel.wait_readable(listener)
            with contextlib.closing(Channel(listener.accept()[0])) as channel:
                await script(Peer(channel, location.workspace))

    with socket.socket(socket.AF_UNIX) as listener:
        with short_path(location.socket) as address:
            listener.bind(address)
        listener.listen()
        open(location.served_marker, "w").close()  # so that no real runtime is ever started
        watcher = RuntimeWatcher(location, on_change=lambda: None)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(serve)
            nursery.start_soon(watcher.stay_connected)
            yield watcher
            nursery.cancel_scope.cancel()


async def error_of(watcher):
    with pytest.raises(SupervisorError) as raised:
        await watcher.request(CALL)
    return raised.value


async def test_an_answer_too_deep_to_read_costs_only_its_own_request(tmp_path):
    async def script(peer):
        await peer.welcome()
        for depth in (100_000, 1):
            request_id = (await peer.receive())["id"]
            value = "[" * depth + "]" * depth
            result = f'{{"value": {value}, "digest": ""}}'
            peer.channel.send(f'{{"id": {request_id}, "result": {result}}}'.encode())
        await peer.wait_for_hang_up()

    async with watching(tmp_path, script) as watcher:
        assert (await error_of(watcher)).code == "TOO_LARGE"
        assert (await watcher.request(CALL)).value == []


async def test_every_request_hears_of_a_refusal_until_it_is_lifted(tmp_path):
    refusing = True

    async def script(peer):
        if refusing:
            peer.greet()
            peer.send(id=(await peer.receive())["id"], error={"code": "BUSY", "message": "No."})
        else:
            await peer.welcome()
        await peer.wait_for_hang_up()

    async with watching(tmp_path, script) as watcher:
        for _ in range(3):
            assert (await error_of(watcher)).code == "BUSY"
        refusing = False
        with contextlib.suppress(SupervisorError):  # an attempt may have begun already
            await watcher.reach()
        await watcher.reach()


async def test_a_request_that_was_never_sent_has_a_known_outcome(tmp_path):
    async def script(peer):
        peer.greet()
        await peer.receive()

    async with watching(tmp_path, script) as watcher:
        error = await error_of(watcher)
    assert ("nothing ran" in error.message, error.details) == (True, {"outcome": "not_sent"})


async def test_the_environment_arrives_as_the_same_bytes_in_any_locale(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))  # which leaves `environb` as the source
    monkeypatch.setattr(os, "environb", {b"": b"nameless", b"A\xff": "é".encode()})
    brought = {}

    async def script(peer):
        brought.update(await peer.welcome(serving=False))
        await peer.wait_for_hang_up()

    async with watching(tmp_path, script) as watcher:
        await watcher.reach()
    assert encode_environment(brought) == {b"A\xff": "é".encode()}
    assert brought["A\udcff"].encode("latin-1", "surrogateescape") == "é".encode()


async def test_a_costly_failure_is_repeated_rarely_unless_someone_asks(tmp_path, autojump_clock):
    attempts = []
    second_attempt = trio.Event()

    async def script(peer):
        attempts.append(trio.current_time())
        await trio.sleep(1)
        peer.send(error={"code": "STATE_CORRUPT", "message": "Damaged."})
        if len(attempts) == 2:
            second_attempt.set()

    async with watching(tmp_path, script) as watcher:
        await second_attempt.wait()
        for _ in range(2):
            assert (await error_of(watcher)).code == "STATE_CORRUPT"
    assert attempts[1] - attempts[0] > 30
    assert attempts[2] - attempts[1] == 1
