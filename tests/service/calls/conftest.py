import pytest

from support import payments
from support.cli_fixtures import gate, workspace  # noqa: F401
from support.runtime_fixtures import begin, disk  # noqa: F401
from support.versions import opened


@pytest.fixture
async def runtime(workspace, no_process_outlives_the_test, disk):  # noqa: F811
    payments.given()
    async with opened(open_database=disk.open) as runtime:
        yield runtime
