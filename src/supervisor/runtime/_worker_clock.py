"""Time limits on a worker that a busy machine cannot make it miss."""

from collections.abc import Awaitable, Callable

import trio

from supervisor.runtime._worker_process import Failure, WorkerProcess

# A limit stretches, up to this multiple, by the time that the worker spends waiting for a CPU.
_LONGEST_STRETCH = 10
# A stretch of less than this share of the limit is not worth another wait.
_LEAST_STRETCH = 0.1


async def wait_for_worker(
    worker: WorkerProcess, wait: Callable[[], Awaitable[None]], limit: float, complaint: str
) -> Failure | None:
    """Give the repeatable `wait` so many seconds of the worker's own time, or say why it failed."""
    began, waited_before, allowed = trio.current_time(), worker.cpu_wait(), limit
    while True:
        with trio.move_on_at(began + allowed):
            await wait()
            return None
        deserved = limit + worker.cpu_wait() - waited_before
        if worker.pid is None:
            return Failure("host", f"no worker had started after {limit:g} s")
        if deserved < allowed + _LEAST_STRETCH * limit:
            return Failure("start", complaint, timed_out=True)
        if allowed >= _LONGEST_STRETCH * limit:
            return Failure("host", f"the machine left it almost no CPU for {allowed:g} s")
        allowed = min(deserved, _LONGEST_STRETCH * limit)
