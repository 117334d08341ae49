"""Serve packages, and change them while they serve.

async with open_runtime(workspace) as runtime:
    await runtime.promote("lines", await runtime.stage("lines.py"))
    count = await runtime.call("lines.count", {"path": "README.md"})
"""

from supervisor.runtime._runtime import Runtime, open_runtime

__all__ = ["Runtime", "open_runtime"]
