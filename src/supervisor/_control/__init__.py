"""A runtime behind a Unix socket: the server, and a light client. Private.

Each message is a framed JSON object. The runtime speaks first:

    runtime  {"protocol", "release", "pid", "workspace", "serving"}, or {"error"} if it cannot start
    client   {"id", "op", "params"}
    runtime  {"id", "progress"} any number of times, then {"id", "result"} or {"id", "error"}

The id comes first, so that it can be found even in an answer too deep to parse.

A client leaves by closing its sending side. The runtime cancels its calls and hangs up once their
commands are gone; if that ends the runtime, it hangs up only as it exits, and first sends
{"id": null, "stopped_jobs"} if the exit stopped any.
"""

from supervisor._control.daemon import serve

__all__ = ["serve"]
