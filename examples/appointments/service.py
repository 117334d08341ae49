"""A booking service on loopback, which can drop a reply after it has made the booking.

    PUT /bookings/KEY     books {"who", "slot"}; 409 if the slot is taken
    GET /bookings/KEY     the booking that was made under that key, or 404
    POST /drop-next-reply

It writes its address to `appointments.url`, and ends after the given seconds, by default 600.
"""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

bookings = {}
drop_next_reply = threading.Event()


class Handler(BaseHTTPRequestHandler):
    def do_PUT(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if any(booking["slot"] == asked["slot"] for booking in bookings.values()):
            self.reply(409)
            return
        bookings[self.path] = asked | {"number": len(bookings) + 1}
        if drop_next_reply.is_set():
            drop_next_reply.clear()
        else:
            self.reply(201, bookings[self.path])

    def do_GET(self):
        self.reply(200 if self.path in bookings else 404, bookings.get(self.path))

    def do_POST(self):
        drop_next_reply.set()
        self.reply(200)

    def reply(self, status, body=None):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() if body else b"")

    def log_message(self, *_):
        pass


server = HTTPServer(("127.0.0.1", 0), Handler)
Path("appointments.url").write_text(f"http://127.0.0.1:{server.server_port}")
print("Ready.", flush=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
threading.Event().wait(float(sys.argv[1]) if sys.argv[1:] else 600)
