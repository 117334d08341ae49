"""A package that is slow to start does not hold up the list of the others."""

import pytest
import trio

from supervisor._api.calls import ToolDescription, ToolList
from supervisor._api.runtime import GenerationEntry, ProcessesRequest, ProcessList
from supervisor._mcp.listing import Listing


def process_list(states):
    generations = [
        GenerationEntry(package, "", state, 0, None, None, [], [])
        for package, state in states.items()
    ]
    return ProcessList(1, generations)


def tool_list(names):
    tools = [ToolDescription(name, "", {}, None, None, False, False, False) for name in names]
    return ToolList(tools, [], {})


class SlowRuntime:
    """`quick` runs, and the start of `slow` is decided after 27 s."""

    def __init__(self, in_the_end):
        self._in_the_end = in_the_end

    async def request(self, request):
        if isinstance(request, ProcessesRequest):
            return process_list({"quick": "active", "slow": "starting"})
        if request.package != "quick":
            await trio.sleep_until(27)
        return tool_list([request.package] if request.package else self._in_the_end)


@pytest.mark.parametrize(("in_the_end", "news"), [(["quick", "slow"], [27]), (["quick"], [])])
async def test_a_slow_package_is_announced_if_it_comes_up(
    nursery, autojump_clock, in_the_end, news
):
    announced = []
    listing = Listing(SlowRuntime(in_the_end), lambda: announced.append(trio.current_time()))
    nursery.start_soon(listing.follow_up)
    assert await listing.tools() == [tool.to_json() for tool in tool_list(["quick"]).tools]
    assert trio.current_time() == 5
    await trio.sleep(100)
    assert announced == news
    assert [tool["name"] for tool in await listing.tools()] == in_the_end


class QueueingRuntime:
    """One more of its packages is up every 12 s, and it takes as long to reach the runtime."""

    def __init__(self):
        self._up_at = {"a": 24, "b": 36, "c": 48}

    async def request(self, request):
        await trio.sleep_until(12)
        if isinstance(request, ProcessesRequest):
            up = [name for name, time in self._up_at.items() if time <= trio.current_time()]
            return process_list(dict.fromkeys(up, "active"))
        names = [request.package] if request.package else list(self._up_at)
        await trio.sleep_until(self._up_at[names[-1]])
        return tool_list(names)


async def test_a_slow_runtime_is_not_waited_for_and_each_package_is_announced(
    nursery, autojump_clock
):
    announced = []
    listing = Listing(QueueingRuntime(), lambda: announced.append(trio.current_time()))
    nursery.start_soon(listing.follow_up)
    assert await listing.tools() == []
    assert trio.current_time() == 7
    await trio.sleep(100)
    assert [time // 12 for time in announced] == [2, 3, 4]
