"""An MCP server of the revision 2025-11-25, in plain JSON, which starts quickly.

Tests copy this file, and wrap the copy. Its first argument names a way to misbehave.
"""

import json
import os
import signal
import subprocess
import sys

LABEL = "v1"
QUIRK = "".join(sys.argv[1:2])
TOOLS = ["label", "pid", "Echo.back-1", "sh", "reply", "grow", "stall"]
TYPES = {"text": {"type": "string"}, "count": {"type": "integer"}, "flags": {"type": "array"}}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"content": [{"type": "text", "text": str(value)}]}


def call(name, arguments, meta):
    if name == "sh":
        options = {"shell": True, "stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
        done = subprocess.run(arguments["text"], stdout=subprocess.PIPE, text=True, **options)
        return {"result": text(done.stdout) | {"isError": done.returncode != 0}}
    if name == "reply":
        return eval(arguments["text"])
    if name == "grow":
        TOOLS.append(arguments["text"])
        send(method="notifications/tools/list_changed")
    if name == "stall":
        print("stalling", file=sys.stderr, flush=True)
        progress = {"progressToken": meta["progressToken"], "progress": 1, "message": "stalling"}
        return send(method="notifications/progress", params=progress)
    if name == "Echo.back-1":
        return {"result": {"content": [], "structuredContent": arguments}}
    return {"result": text(os.getpid() if name == "pid" else LABEL)}


def answer(method, params):
    if method == "initialize" and QUIRK != "refuses":
        info = {"protocolVersion": "2025-11-25", "serverInfo": {"name": "plain", "version": "1"}}
        return {"result": info | {"capabilities": {"tools": {"listChanged": True}}}}
    if method == "tools/list" and QUIRK != "lists nothing":
        at = int(params.get("cursor", 0))
        tools = [{"name": n, "inputSchema": {"type": "object", "properties": TYPES}} for n in TOOLS]
        more = {"nextCursor": str(at + 4)} if at + 4 < len(tools) else {}
        return {"result": {"tools": tools[at : at + 4], **more}}
    if method == "tools/call":
        return call(params["name"], params["arguments"], params.get("_meta"))
    if QUIRK == "dies of the unknown":
        sys.exit("what is that?")
    return {"error": {"code": -32601, "message": f"no {method} here"}}


if __name__ == "__main__":
    signal.alarm(110)
    if QUIRK == "chatty":
        print("Listening on stdio", flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        if request.get("method") == "notifications/cancelled":
            print("cancelled", file=sys.stderr, flush=True)
        elif "id" in request and (reply := answer(request["method"], request.get("params"))):
            send(id=request["id"], **reply)
