"""Watches calls settle."""

from pathlib import Path

from supervisor._common.location import Location
from support import processes
from support.running import in_a_task, not_workers


def commands():
    """What is alive besides wardens, keepers and workers."""
    return not_workers(processes.survivors())


def log_path(workspace, package):
    return Path(Location(workspace, None).log_of(package))


async def logged(workspace, package, text):
    """The package's log, once it holds `text`."""
    path = log_path(workspace, package)
    await processes.until(lambda: path.exists() and text in path.read_text(errors="replace"))
    return path.read_text(errors="replace")


async def start_call(nursery, runtime, tool, arguments=None, **options):
    return await in_a_task(nursery, runtime.call(tool, arguments, **options))
