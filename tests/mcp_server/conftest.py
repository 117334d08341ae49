import pytest

from supervisor._common.location import Location
from supervisor._store.store import Store
from support.mcp_clients import KIT, given_package
from support.mcp_endpoints import open_site


@pytest.fixture
def workspace(tmp_path):
    """With `kit` active and the starters removed, written directly: a start costs a second."""
    given_package(tmp_path, "kit", KIT)
    store = Store(Location(tmp_path))
    for starter in ("git_worktree", "repo_context", "files", "shell"):
        store.record("removed", starter, None, actor="test")
    store.close()
    return tmp_path


@pytest.fixture
async def site(workspace):
    async with open_site(workspace) as site:
        yield site
