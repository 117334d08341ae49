"""What every version of `appointments` must do.

A contract is stored as one file, so it brings its own stand-in for the service.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from supervisor.errors import SupervisorError

ADA = {"who": "Ada", "slot": "Mon 09:00"}


class StandIn(BaseHTTPRequestHandler):
    def do_PUT(self):
        service = self.server
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        service.requests += 1
        if service.loses != "request":
            service.bookings[self.path] = asked | {"number": 41 + service.requests}
        if not service.loses:
            self.do_GET()

    def do_GET(self):
        booking = self.server.bookings.get(self.path)
        self.send_response(200 if booking else 404)
        self.end_headers()
        self.wfile.write(json.dumps(booking).encode())


@pytest.fixture
def service(package):
    with HTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.bookings, server.requests, server.loses = {}, 0, None
        url = f"http://127.0.0.1:{server.server_port}"
        (package.workspace / "appointments.url").write_text(url)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


async def book(package):
    """The booking's number, or the code of an error that a lost message explains."""
    try:
        return await package.call("book", ADA, key="ada-1")
    except SupervisorError as error:
        if error.code not in ("TOOL_FAILED", "EXEC_FAILED", "OUTCOME_UNKNOWN"):
            raise  # or a control with no such tool would seem to be caught
        return error.code


async def test_a_booking_is_made_once(package, service):
    assert [await book(package), await book(package)] == [42, 42]
    assert service.requests == 1


async def test_a_lost_reply_is_looked_up(package, service):
    service.loses = "reply"
    await book(package)
    assert await book(package) == 42
    assert service.requests == 1


async def test_a_lost_request_is_not_confirmed(package, service):
    service.loses = "request"
    await book(package)
    assert await book(package) == "OUTCOME_UNKNOWN"
