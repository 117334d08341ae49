"""The two ways in, with one interface. Each client lasts through every kill, and threads share it.

`call` returns a dict with the tool's `value`, or else with an `error` and a `message`.
"""

import contextlib
import logging
import os
import sys

from soak.service import answer_for
from soak.verdict import require
from supervisor.client import connect
from supervisor.errors import SupervisorError


class PythonClient:
    via = "python"

    def __init__(self, service):
        self._stack = contextlib.ExitStack()
        self._client = self._stack.enter_context(connect(service.workspace, service.state))

    def call(self, package, arguments, key):
        try:
            return {"value": self._client.call(f"{package}.answer", arguments, key=key)}
        except SupervisorError as error:
            return answer_for(error)

    def close(self):
        self._stack.close()


class McpClient:
    """The official SDK's client, with a `supervisor mcp` that ends when its stdin closes."""

    via = "mcp"

    def __init__(self, service):
        # Only on use, since they take a second to import, and every phase imports this module.
        from anyio.from_thread import start_blocking_portal
        from mcp import Client, StdioServerParameters, stdio_client

        # It warns of each call to a tool that it could not list while there was no runtime.
        logging.getLogger("client").setLevel(logging.ERROR)
        where = ["--workspace", str(service.workspace), "--state", str(service.state)]
        server = StdioServerParameters(
            command=sys.executable, args=["-m", "supervisor", "mcp", *where], env=dict(os.environ)
        )
        self._stack = stack = contextlib.ExitStack()
        self._portal = portal = stack.enter_context(start_blocking_portal())
        self._log = service.log.with_name("mcp.log")
        client = Client(stdio_client(server, stack.enter_context(self._log.open("w"))))
        self._client = stack.enter_context(portal.wrap_async_context_manager(client))

    def call(self, package, arguments, key):
        name = f"{package}__answer"
        if key:
            name, arguments = "call_tool", {"name": name, "arguments": arguments, "key": key}
        result = self._portal.call(self._client.call_tool, name, arguments)
        if not result.is_error:
            return result.structured_content if key else {"value": result.structured_content}
        code, _, message = result.content[0].text.partition(": ")
        # MCP carries no details, so we cannot tell a lost runtime from an unavailable package.
        return {"error": "NO_RUNTIME" if code == "UNAVAILABLE" else code, "message": message}

    def close(self):
        self._stack.close()
        log = self._log.read_text()
        require("Traceback" not in log, f"the MCP server logged {log}")
