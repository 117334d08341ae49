"""The record of a job stays on the node that ran it."""

from support.fleet_packages import head_of
from support.packages import install

PACKAGE = """
@tool
async def start(ctx):
    await (await ctx.start_job("job", ["printenv", "NODE"])).wait()

@tool
async def past(ctx):
    return [job.read_from().data for job in ctx.past_jobs.values()]
"""


async def test_a_past_job_is_found_only_on_its_own_node(mock_clock, tmp_path):
    async with head_of(mock_clock, "n1", "n2") as head:
        await install(head.runtime, tmp_path, "p", PACKAGE)
        await head.runtime.call("p.start", node="n2")
        await install(head.runtime, tmp_path, "p", PACKAGE + "# changed\n")
        assert await head.runtime.call("p.past", node="n2") == ["n2\n"]
        assert await head.runtime.call("p.past", node="n1") == []
