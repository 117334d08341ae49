"""Tells a start that others may have spoilt from one that failed by itself.

Such a start says nothing of the version. Its failure becomes "crowded", and it is tried again.
"""

from collections.abc import Callable

import trio

from supervisor._service.workers.host import WorkerHost
from supervisor._service.workers.process import Failure
from supervisor.errors import SupervisorError

_LOOK_AGAIN_SECONDS = 0.05
_BESIDE_LINGERING = (
    "an earlier worker of this version, or what a killed runtime left, is still ending and may be "
    "in its way. Try again when that is gone. Beside it,"
)
_BESIDE_OTHERS = (
    "other packages were starting, and may have been in its way. Try again. Beside them,"
)


class LingeringProcesses:
    """What is still ending when a generation begins, and may hold a port or a lock that it needs.

    That is the processes of a runtime that was killed, and earlier generations of the same version.
    """

    def __init__(self, host: WorkerHost, same_version_runs: Callable[[], bool]) -> None:
        self._host = host
        self._same_version_runs = same_version_runs
        # Noted now, because they may have gone by the time that a start has failed.
        self.were_there = self._remain()

    def _remain(self) -> bool:
        return self._same_version_runs() or self._host.liveness.killed_runtime_has_processes()

    async def wait_until_gone(self) -> bool:
        """False if they outlast the time limit, or if shutdown begins first."""
        lifecycle = self._host.lifecycle
        with trio.move_on_after(self._host.timings.lingering):
            while not lifecycle.disposing:
                if not self._remain():
                    return True
                if lifecycle.closing:
                    break
                await trio.sleep(_LOOK_AGAIN_SECONDS)
        return False


async def excused_if_crowded(
    host: WorkerHost,
    version: tuple[str, str],
    failure: Failure,
    lingering: LingeringProcesses,
    was_shared: bool,
) -> Failure:
    """`version` is a package and a digest. `was_shared` says that another start overlapped."""
    if failure.kind not in ("start", "crash"):
        return failure
    if lingering.were_there:
        return Failure("crowded", f"{_BESIDE_LINGERING} {failure.cause}")
    if was_shared and (failure.timed_out or await _has_served(host, *version)):
        return Failure("crowded", f"{_BESIDE_OTHERS} {failure.cause}")
    return failure


async def _has_served(host: WorkerHost, package: str, digest: str) -> bool:
    try:
        return await host.has_served(package, digest)
    except SupervisorError:
        return True  # a second try costs less than a wrong verdict
