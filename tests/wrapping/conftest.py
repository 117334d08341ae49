import pytest

from support import puppets, versions
from support.cli_fixtures import served_from_a_thread, workspace

__all__ = ["served_from_a_thread", "workspace"]


@pytest.fixture
async def stage():
    async with versions.opened() as runtime, puppets.stage_of(runtime) as stage:
        yield stage
