"""A server on the official SDK, which speaks whichever revision its client does. Tests wrap it."""

from mcp import types
from mcp.server import MCPServer
from mcp.server.mcpserver import Context

server = MCPServer("on-the-sdk", instructions="Add things.")


@server.tool()
async def add(a: int, b: int, ctx: Context) -> int:
    await ctx.report_progress(1, 2, "half")
    return a + b


@server.tool()
async def revision(ctx: Context) -> str:
    return ctx.request_context.protocol_version


@server.tool()
async def roots(ctx: Context) -> str | types.InputRequiredResult:
    if ctx.request_context.protocol_version < "2026":
        found = await ctx.session.send_request(types.ListRootsRequest(), types.ListRootsResult)
    elif not (found := (ctx.input_responses or {}).get("it")):
        return types.InputRequiredResult(input_requests={"it": types.ListRootsRequest()})
    return str(found.roots[0].uri)


@server.resource("sums://{a}")
def double(a: str) -> str:
    return a + a


@server.prompt()
def greet(who: str) -> str:
    return f"Hello, {who}"


if __name__ == "__main__":
    server.run()
