"""Installs a lock's pins into a new environment."""

from pathlib import Path

import trio

from supervisor._service.environments import lockfile, venv
from supervisor._service.environments.declared import Declared
from supervisor._service.environments.uv import Uv, UvFailed, write_project


async def install(uv: Uv, environment: Path, pins: list[lockfile.Pin], declared: Declared) -> None:
    """`environment` does not exist yet, and its parent is a scratch folder."""
    await trio.to_thread.run_sync(venv.make, environment)
    inputs = await trio.to_thread.run_sync(_write_inputs, environment.parent, pins, declared)
    try:
        await uv.run(
            *("pip", "sync", f"--python={venv.python_of(environment)}"),
            *inputs,
            # Without bytecode, every start would cost twice as much.
            "--compile-bytecode",
            # By default uv makes hard links to its cache. Then an edit of an installed file would
            # reach every other environment that has it, and those that are built later.
            "--link-mode=copy",
        )
    except UvFailed as failure:
        advice = "Check that the index has them, as wheels for this machine or as sound sources."
        if failure.mentions("Hash mismatch"):
            advice = "A file has changed since it was locked. If you trust it, use --upgrade."
        raise failure.as_error("install the package's dependencies", advice) from None
    await trio.to_thread.run_sync(venv.adapt, environment)


def _write_inputs(scratch: Path, pins: list[lockfile.Pin], declared: Declared) -> list[Path]:
    requirements = scratch / "pins.txt"
    requirements.write_text(lockfile.render(pins), "utf-8")
    # A lock names no index, so uv must be told again which requirements belong to one.
    sources = {
        name: indexes
        for name, choices in declared.sources.items()
        if (indexes := [source for source in choices if "index" in source])
    }
    tied = [pin.requirement for pin in pins if pin.requirement.name in sources]
    if not tied:
        return [requirements]
    table = {"sources": sources, "index": declared.settings["index"]}
    return [
        requirements,
        write_project(scratch, [str(each) for each in tied if not each.url], table),
    ]
