"""An MCP server in plain JSON that speaks one revision, which is its first argument.

Tests wrap it. It uses the whole protocol, and puts a member that MCP does not know wherever it can.
Its second argument is a label, which tells one version from another.
"""

import json
import os
import signal
import sys

EXTRA = {"x-extra": {"kept": [1, None]}}
META = "io.modelcontextprotocol/"
CAPABILITIES = {
    "tools": {},
    "prompts": {},
    "resources": {"subscribe": True},
    "completions": {},
    "logging": {},
    "experimental": {"odd": {}},
    "tasks": {"list": {}},
}
TOOL_NAMES = ["label", "Do.it__now-1", "reply", "say", "ask", "hold", "release", "state", "crash"]
TOOLS = [
    {
        "name": name,
        "title": name.title(),
        "inputSchema": {"type": "object", "$defs": {"any": {}}},
        "annotations": {"destructiveHint": False},
        **EXTRA,
    }
    for name in TOOL_NAMES
]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def value(content):
    return {"content": [{"type": "text", "text": json.dumps(content)}]}


class Server:
    def __init__(self, revision, label):
        self.revision, self.label, self.is_modern = revision, label, revision >= "2026"
        self.info = {"name": "raw", "version": label}
        self.asked, self.held, self.listens = {}, set(), {}
        self.subscribed, self.cancelled = set(), 0

    def hear(self, message):
        method, number, params = message.get("method"), message.get("id"), message.get("params", {})
        if method is None:
            self.finish(self.asked.pop(number), value(message.get("result") or message["error"]))
        elif method == "notifications/cancelled":
            self.held.discard(params["requestId"])
            self.cancelled += self.listens.pop(params["requestId"], None) is None
        elif number is not None:
            try:
                if (result := self.answer(number, method, params)) is not None:
                    self.finish(number, result, is_cacheable="list" in method or "read" in method)
            except LookupError as error:
                send(id=number, error={"code": -32601, "message": f"no {error}", "data": [method]})

    def finish(self, number, result, is_cacheable=False):
        if self.is_modern:
            envelope = {"resultType": "complete", "_meta": {f"{META}serverInfo": self.info}}
            result = (
                envelope | ({"ttlMs": 0, "cacheScope": "public"} if is_cacheable else {}) | result
            )
        send(id=number, result=result | EXTRA)

    def answer(self, number, method, params):
        if self.is_modern != (f"{META}protocolVersion" in params.get("_meta", {})):
            raise KeyError("such revision")
        greeting = {"capabilities": CAPABILITIES, "instructions": "Be kind."}
        own = f"raw://{self.label[0]}"
        match method:
            case "initialize":
                return greeting | {"protocolVersion": self.revision, "serverInfo": self.info}
            case "server/discover":
                caching = {"ttlMs": 0, "cacheScope": "public"}
                return greeting | caching | {"supportedVersions": [self.revision]}
            case "tools/list" if "cursor" in params:
                return {"tools": TOOLS[2:]}
            case "tools/list":
                return {"tools": TOOLS[:2], "nextCursor": "more"}
            case "tools/call":
                return self.call(number, params, **params["arguments"])
            case "prompts/list" if "cursor" in params:
                return {"prompts": [{"name": "Second.one", **EXTRA}]}
            case "prompts/list":
                return {"prompts": [{"name": "greet", **EXTRA}], "nextCursor": "more"}
            case "prompts/get":
                content = {"type": "text", "text": f"{self.label} {params['name']}"}
                return {"messages": [{"role": "user", "content": content}]}
            case "resources/list":
                return {"resources": [{"name": "note", "uri": f"{own}/note", **EXTRA}]}
            case "resources/templates/list":
                return {"resourceTemplates": [{"name": "day", "uriTemplate": own + "/days/{day}"}]}
            case "resources/read":
                return {"contents": [{"uri": params["uri"], "text": self.label}]}
            case "completion/complete":
                return {"completion": {"values": [self.label, *sorted(params["ref"].values())]}}
            case "resources/subscribe" if "refused" not in params["uri"]:
                self.subscribed.add(params["uri"])
                return {}
            case "resources/unsubscribe":
                self.subscribed.discard(params["uri"])
                return {}
            case "subscriptions/listen":
                self.listens[number] = params["notifications"].get("resourceSubscriptions", [])
                stamped = params | {"_meta": {f"{META}subscriptionId": number}}
                return send(method="notifications/subscriptions/acknowledged", params=stamped)
            case "logging/setLevel" | "odd/method":
                return {"got": params.get("given")}
        raise KeyError(method)

    def call(self, number, params, answer=None, messages=(), request=None):
        token = params.get("_meta", {}).get("progressToken")
        for method, its_params in messages:
            added = {"progressToken": token} if method == "progress" else {}
            send(method=f"notifications/{method}", params=its_params | added)
        match params["name"]:
            case "reply":
                return send(id=number, **answer) if "error" in answer else answer["result"]
            case "ask" if not self.is_modern:
                self.asked[f"q{number}"] = number
                return send(id=f"q{number}", **request)
            case "ask" if "requestState" in params:
                given = params["inputResponses"]["it"]
                return value(given if params["requestState"] == self.label else "another's state")
            case "ask":
                needs = {"inputRequests": {"it": request}, "requestState": self.label}
                return {"resultType": "input_required", **needs}
            case "hold":
                return self.held.add(number)
            case "release":
                while self.held:
                    self.finish(self.held.pop(), value(self.label))
            case "state":
                uris = self.subscribed.union(*self.listens.values())
                counts = {"held": len(self.held), "cancelled": self.cancelled}
                return value({"subscribed": sorted(uris), **counts})
            case "crash":
                os._exit(3)
            case "Do.it__now-1":
                return value(params["name"])
        return value(self.label)


if __name__ == "__main__":
    signal.alarm(110)
    server = Server(*sys.argv[1:])
    for line in sys.stdin:
        server.hear(json.loads(line))
