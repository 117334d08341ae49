import pytest

from supervisor.store.location import Location
from supervisor.store.store import Store
from support.mcp_clients import KIT
from support.packages import write_package


@pytest.fixture
def workspace(tmp_path):
    """With `kit` active and the starters removed, written directly: a start costs a second."""
    store = Store(Location(tmp_path))
    digest = store.stage("kit", write_package(tmp_path, "kit", KIT).read_bytes(), "test")
    store.record("promoted", "kit", digest, actor="test")
    for starter in ("git_worktree", "repo_context", "shell"):
        store.record("removed", starter, None, actor="test")
    store.close()
    return tmp_path
