"""A package that is slow to start does not hold up the list of the others."""

import pytest
import trio

from supervisor._mcp.listing import Listing


class SlowLink:
    """`quick` runs, and the start of `slow` is decided after 27 s."""

    def __init__(self, in_the_end):
        self._in_the_end = in_the_end

    async def request(self, op, package=None):
        if op == "ps":
            states = {"quick": "active", "slow": "starting"}
            return {"generations": [{"package": p, "state": s} for p, s in states.items()]}
        if package != "quick":
            await trio.sleep_until(27)
        return {"tools": [{"name": name} for name in ([package] if package else self._in_the_end)]}


@pytest.mark.parametrize(("in_the_end", "news"), [(["quick", "slow"], [27]), (["quick"], [])])
async def test_a_slow_package_is_announced_if_it_comes_up(
    nursery, autojump_clock, in_the_end, news
):
    announced = []
    listing = Listing(SlowLink(in_the_end), lambda: announced.append(trio.current_time()))
    nursery.start_soon(listing.follow_up)
    assert await listing.tools() == [{"name": "quick"}]
    assert trio.current_time() == 5
    await trio.sleep(100)
    assert announced == news
    assert [tool["name"] for tool in await listing.tools()] == in_the_end


class QueueingLink:
    """One more of its packages is up every 12 s, and it takes as long to reach the runtime."""

    def __init__(self):
        self._up_at = {"a": 24, "b": 36, "c": 48}

    async def request(self, op, package=None):
        await trio.sleep_until(12)
        if op == "ps":
            up = [name for name, time in self._up_at.items() if time <= trio.current_time()]
            return {"generations": [{"package": name, "state": "active"} for name in up]}
        names = [package] if package else list(self._up_at)
        await trio.sleep_until(self._up_at[names[-1]])
        return {"tools": [{"name": name} for name in names]}


async def test_a_slow_runtime_is_not_waited_for_and_each_package_is_announced(
    nursery, autojump_clock
):
    announced = []
    listing = Listing(QueueingLink(), lambda: announced.append(trio.current_time()))
    nursery.start_soon(listing.follow_up)
    assert await listing.tools() == []
    assert trio.current_time() == 7
    await trio.sleep(100)
    assert [time // 12 for time in announced] == [2, 3, 4]
