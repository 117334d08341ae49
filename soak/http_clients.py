"""Clients of `serve --http`, on the standard library alone."""

import contextlib
import http.client
import itertools
import json
import socket
import struct

from soak.verdict import PATIENCE_SECONDS, require

OLD, NEW = "2025-11-25", "2026-07-28"
_META = "io.modelcontextprotocol/"


class Client:
    """For one thread. It keeps one connection, and connects again when needed."""

    def __init__(self, port, token, revision, path="/mcp"):
        self._revision, self._path = revision, path
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)
        self._ids = itertools.count()
        self._headers = {
            "authorization": f"Bearer {token}",
            "accept": "application/json, text/event-stream",
            "content-type": "application/json",
            "mcp-protocol-version": revision,
        }
        if revision == OLD:
            about = {"name": "soak", "version": "1"}
            self._send("initialize", protocolVersion=OLD, capabilities={}, clientInfo=about)
            with self._connection.getresponse() as response:
                self._headers["mcp-session-id"] = response.headers["mcp-session-id"]
                response.read()

    def _send(self, method, **params):
        headers = self._headers | {"mcp-method": method, "mcp-name": params.get("name", "")}
        if self._revision == NEW:
            params["_meta"] = {f"{_META}protocolVersion": NEW, f"{_META}clientCapabilities": {}}
        message = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        self._connection.request("POST", self._path, json.dumps(message).encode(), headers)

    def begin(self, tool, **arguments):
        name = f"web__{tool}" if self._path == "/mcp" else tool
        self._send("tools/call", name=name, arguments=arguments)

    def result(self):
        with self._connection.getresponse() as response:
            body = response.read()
        require(response.status == 200, f"a call got the status {response.status}: {body}")
        return json.loads(body.rpartition(b"\ndata: ")[2])["result"]

    def value_of(self, tool, **arguments):
        self.begin(tool, **arguments)
        require(not (result := self.result())["isError"], f"a call failed: {result}")
        return result["structuredContent"]["result"]

    def hang_up(self, *, resets=False):
        if resets:
            no_linger = struct.pack("ii", 1, 0)
            self._connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
        self._connection.close()

    def close(self):
        """As a polite client does."""
        self.hang_up()
        if self._revision == OLD:
            self._connection.request("DELETE", self._path, headers=self._headers)
            status = self._connection.getresponse().status
            require(status == 200, f"DELETE gave {status}")
            self.hang_up()


def misbehave(port, token, random):
    """Sends a request that is broken, unfinished or refused, and leaves."""
    head = f"POST /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\n".encode()
    choices = [
        b"",
        random.randbytes(200),
        head,
        head + b"cookie: " + b"x" * 100_000,
        head + b"content-length: 100\r\n\r\n{",
        head + b"content-length: 99999999999\r\n\r\n" + b"x" * 100_000,
        head + b"transfer-encoding: chunked\r\n\r\n5\r\nab",
        head.replace(b"Bearer", b"Basic") + b"content-length: 2\r\n\r\n{}",
    ]
    with socket.create_connection(("127.0.0.1", port)) as peer, contextlib.suppress(OSError):
        peer.sendall(random.choice(choices))
