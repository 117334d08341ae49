"""The counts behind the plot."""

import time

from supervisor._mcp.console import data
from support import cli, recording
from support.running import failure
from support.versions import opened


async def totals(runtime, **query):
    plot = await data(runtime, "activity", query)
    return sum(plot["calls"]), sum(plot["failures"])


async def test_each_call_is_counted_in_the_bar_in_which_it_began():
    now = time.time()
    async with opened() as runtime:
        segment = recording.given_segment(
            recording.line(at=now - 7200),
            recording.line(at=now - 600),
            recording.line(at=now - 600, error="TIMEOUT"),
            b"garbled\n",
            recording.line(at=now - 60, tool="prober.pid"),
            age=7300,
        )
        plot = await data(runtime, "activity", {})
        counts = enumerate(zip(plot["calls"], plot["failures"], strict=True))
        assert {plot["start"] + plot["step"] * bar: each for bar, each in counts if each[0]} == {
            (now - 600) // 60 * 60: (2, 1),
            (now - 60) // 60 * 60: (1, 0),
        }
        assert plot["kept_since"] == int(segment.stem)
        assert await totals(runtime, package="probe") == (2, 1)
        for span in ("6h", "24h", "7d"):
            assert await totals(runtime, span=span) == (4, 1)


async def test_a_line_is_read_once_and_only_when_it_is_whole():
    async with opened() as runtime:
        first, second = recording.line(), recording.line(error="BUSY")
        segment = recording.given_segment(first, second[:20])
        assert await totals(runtime) == (1, 0)
        # If the first line were read again, it would now be skipped.
        segment.write_bytes(b"x" * (len(first) - 1) + b"\n" + second)
        assert await totals(runtime) == await totals(runtime) == (2, 1)


async def test_the_plot_forgets_the_calls_that_the_record_has_deleted():
    async with opened() as runtime:
        older = recording.given_segment(recording.line(), age=1000)
        newer = recording.given_segment(recording.line(error="BUSY"), age=10)
        assert await totals(runtime) == (2, 1)
        older.unlink()
        assert await totals(runtime) == (1, 1)
        assert (await data(runtime, "activity", {}))["kept_since"] == int(newer.stem)
        newer.unlink()
        assert (await data(runtime, "activity", {}))["kept_since"] is None


async def test_calls_that_cannot_be_written_are_reported_as_dropped():
    cli.given_probe()
    async with opened() as runtime:
        assert (await data(runtime, "activity", {}))["dropped"] == 0
        recording.folder().touch()  # so that neither they nor their number can be written
        await failure("NOT_FOUND", runtime.call("nobody.home"))
        assert (await data(runtime, "activity", {}))["dropped"] == 1
