"""What is still ending when a generation begins, and may hold a port or a lock that it needs."""

from collections.abc import Callable

import trio

from supervisor._service.services import Services

_LOOK_AGAIN_SECONDS = 0.05


class Forerunners:
    """The processes of a runtime that was killed, and earlier generations of the same version."""

    def __init__(self, services: Services, twin_remains: Callable[[], bool]) -> None:
        self._services = services
        self._twin_remains = twin_remains
        # Noted now: by the time that a start has failed, they may have gone.
        self.were_there = self._remain()

    def _remain(self) -> bool:
        return self._twin_remains() or self._services.store.presence.has_forerunner()

    async def wait_gone(self) -> bool:
        """False if they outlast the bound, or shutdown begins first."""
        with trio.move_on_after(self._services.timings.forerunners):
            while not self._services.disposing:
                if not self._remain():
                    return True
                if self._services.closing:
                    break
                await trio.sleep(_LOOK_AGAIN_SECONDS)
        return False
