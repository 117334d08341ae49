import pytest

from supervisor._engine import Driver
from support.cli_fixtures import workspace
from support.environments import Builder
from support.index import Index, stand_ins

__all__ = ["workspace"]


@pytest.fixture
def index():
    """No worker can start on its libraries, but an environment of them costs little."""
    with Index(libraries=stand_ins()) as index:
        index.add("greeting", "1.0")
        yield index


@pytest.fixture
async def builder(index, tmp_path, workspace, no_process_outlives_the_test):
    driver = Driver(1, None)
    yield Builder(tmp_path / "environments", workspace, driver, index.environment(tmp_path / "uv"))
    await driver.aclose()
