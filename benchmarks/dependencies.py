"""What dependencies add to the promotion of an edit, once their environment has been built."""

import itertools
import tempfile
from functools import partial
from pathlib import Path

import trio
from measure import pair, ratio, verdict

from supervisor.runtime import open_runtime

ROUNDS = 40

PACKAGE = """\
# /// script
# dependencies = {dependencies}
# [tool.supervisor]
# ///
from supervisor.sdk import tool

@tool
def edit() -> int:
    return {edit}
"""


async def main(folder: Path) -> None:
    edits = itertools.count()
    async with open_runtime(folder, folder / "state") as runtime:

        async def promote_an_edit(name: str, dependencies: list[str]) -> None:
            path = folder / f"{name}.py"
            path.write_text(PACKAGE.format(dependencies=dependencies, edit=next(edits)))
            await runtime.promote(name, await runtime.stage(path))

        # Neither imports them, since an import would cost the same wherever they were installed.
        with_some = partial(promote_an_edit, "some", ["aiohttp", "pydantic"])
        seconds = await pair(with_some, partial(promote_an_edit, "none", []), ROUNDS)
    milliseconds = " and ".join(f"{1000 * sorted(each)[ROUNDS // 2]:.0f}" for each in seconds)
    print(f"Promoting an edit, with and without dependencies: {milliseconds} ms")
    verdict("with unchanged dependencies, against none", ratio(*seconds), at_most=1.2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        trio.run(main, Path(scratch))
