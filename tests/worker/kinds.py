"""Writes one package's tools in each kind: `async def` on trio or on asyncio, and plain `def`."""

import re
import textwrap

ON_ASYNCIO = '# /// script\n# [tool.supervisor]\n# loop = "asyncio"\n# ///\n'

# As prefixes of a tool's name: packages are named after their loop, and plain tools `plain_…`.
KINDS = ["on_trio.", "on_asyncio.", "on_trio.plain_", "on_asyncio.plain_"]


def with_plain_copies(tools):
    """The async functions, and a plain `def plain_NAME` for each."""
    tools = textwrap.dedent(tools)
    names = "|".join(re.findall(r"^async def (\w+)", tools, re.MULTILINE))
    plain = re.sub(rf"(def|await) ({names})\(", r"\1 plain_\2(", tools)
    return tools + re.sub(r"\b(async|await) ", "", plain)


def on_each_loop(shared, *, trio_only="", asyncio_only=""):
    shared, trio_only, asyncio_only = map(textwrap.dedent, (shared, trio_only, asyncio_only))
    return {"on_trio": shared + trio_only, "on_asyncio": ON_ASYNCIO + shared + asyncio_only}
