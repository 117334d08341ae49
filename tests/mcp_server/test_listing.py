"""A package that is slow to start does not hold up the list of the others."""

import pytest
import trio

from supervisor.mcp.listing import Listing


class SlowLink:
    """`quick` runs, and the start of `slow` is decided after 25 s."""

    def __init__(self, in_the_end):
        self._in_the_end = in_the_end

    async def reach(self):
        pass

    async def request(self, op, package=None):
        if op == "ps":
            states = {"quick": "active", "slow": "starting"}
            return {"generations": [{"package": p, "state": s} for p, s in states.items()]}
        if package != "quick":
            await trio.sleep_until(25)
        return {"tools": [{"name": name} for name in ([package] if package else self._in_the_end)]}


@pytest.mark.parametrize(("in_the_end", "news"), [(["quick", "slow"], [25]), (["quick"], [])])
async def test_a_slow_package_is_announced_if_it_comes_up(
    nursery, autojump_clock, in_the_end, news
):
    announced = []
    listing = Listing(SlowLink(in_the_end), lambda: announced.append(trio.current_time()))
    nursery.start_soon(listing.follow_up)
    assert await listing.tools() == [{"name": "quick"}]
    assert trio.current_time() == 10
    await trio.sleep(100)
    assert announced == news
    assert [tool["name"] for tool in await listing.tools()] == in_the_end
