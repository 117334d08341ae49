from functools import partial

import pytest

from support import payments
from support.cli_fixtures import gate, workspace  # noqa: F401
from support.versions import Disk, begin_in, opened


@pytest.fixture
def disk():
    return Disk()


@pytest.fixture
async def runtime(workspace, no_process_outlives_the_test, disk):  # noqa: F811
    payments.given()
    async with opened(open_database=disk.open) as runtime:
        yield runtime


@pytest.fixture
async def begin(nursery):
    return partial(begin_in, nursery)
