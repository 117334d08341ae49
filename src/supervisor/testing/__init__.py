"""The pytest plugin. It loads by itself, and gives tests the `package` fixture.

async def test_it_counts(package):
    (package.workspace / "two").write_text("a\\nb\\n")
    assert await package.call("count", {"path": "two"}) == 2
"""

from supervisor.testing._package import PackageUnderTest

__all__ = ["PackageUnderTest"]
