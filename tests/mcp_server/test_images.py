"""An `Image` reaches a client as image content."""

import base64
import json

from support import mcp_in_process
from support.mcp_clients import given_package

PLOTS = """
from supervisor.sdk import Image

def png(size=3):
    return Image(b"x" * size, "image/png")

@tool(idempotent=True)
async def draw(ctx, size: int = 3) -> Image:
    return png(size)

@tool
async def story(ctx) -> list[str | Image]:
    return ["before", png(), "after", png(6)]

@tool
async def untyped(ctx):
    return {"title": "a", "plot": png()}

@tool
async def loose(ctx, size: int = 3, padding: int = 0) -> dict:
    return {"title": "a" * padding, "plot": png(size)}

@tool
async def mentions(ctx) -> str:
    return "supervisor.Image"
"""
NOTE = {"$type": "supervisor.Image", "mime_type": "image/png", "data": "(image 1 of this result)"}


def shown(result):
    """Each block of the content: its text, or the bytes of its image."""
    assert not result.is_error, result
    assert all(block.mime_type == "image/png" for block in result.content if block.type == "image")
    return [
        base64.b64decode(block.data) if block.type == "image" else block.text
        for block in result.content
    ]


async def test_an_image_is_sent_once_as_image_content_however_it_is_returned(workspace):
    given_package(workspace, "plots", PLOTS)
    async with mcp_in_process.sdk_client(workspace) as client:
        await client.call_tool("list_tools")  # waits for the packages to start
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert tools["plots__draw"].annotations.idempotent_hint is True
        assert not tools["plots__story"].annotations.idempotent_hint

        alone, story, untyped, loose, mentions = [
            await client.call_tool(f"plots__{name}")
            for name in ("draw", "story", "untyped", "loose", "mentions")
        ]
        assert shown(alone) == [b"xxx"]
        assert shown(story) == ["before", b"xxx", "after", b"xxxxxx"]
        assert shown(untyped) == [json.dumps({"title": "a", "plot": NOTE}), b"xxx"]
        assert [each.structured_content for each in (alone, story, untyped)] == [None] * 3
        # Its output schema promises structured content.
        assert loose.structured_content == {"title": "", "plot": NOTE}
        assert shown(loose)[1:] == [b"xxx"]
        assert mentions.structured_content == {"result": "supervisor.Image"}

        for replayed in (False, True):
            result = await client.call_tool("call_tool", {"name": "plots__draw", "key": "k"})
            text, image = shown(result)
            assert (json.loads(text)["value"], image) == (NOTE, b"xxx")
            assert json.loads(text)["replayed"] is replayed
            assert result.structured_content == json.loads(text)
        assert tools["call_tool"].output_schema["type"] == "object"


async def test_an_image_keeps_to_the_limit_on_a_messages_size(workspace):
    given_package(workspace, "plots", PLOTS)
    async with mcp_in_process.bare_client(workspace, max_message=32_000) as client:
        fits = await client.call("plots__draw", size=21_000)
        assert [len(block["data"]) for block in fits["content"]] == [28_000]
        without_text = await client.call("plots__loose", size=9000, padding=15_000)
        assert [block["type"] for block in without_text["content"]] == ["text", "image"]
        assert "structuredContent" in without_text["content"][0]["text"]
        for name in ("plots__draw", "plots__loose"):
            refusal = await client.call(name, size=30_000)
            (block,) = refusal["content"]
            assert refusal["isError"] and block["text"].startswith("TOO_LARGE: The tool ran")
