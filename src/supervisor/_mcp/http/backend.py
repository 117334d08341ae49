"""Hands an endpoint's requests to the runtime that it lives in."""

import traceback
from collections import deque

import trio

from supervisor._api import ReplyT, Request, calls
from supervisor._client import OnProgress
from supervisor._common import codes
from supervisor._service import Caller, RuntimeService
from supervisor.errors import SupervisorError


class ServiceBackend:
    def __init__(self, service: RuntimeService) -> None:
        self._service = service
        self._caller = Caller("http")

    async def request(
        self, request: Request[ReplyT], on_progress: OnProgress | None = None
    ) -> ReplyT:
        try:
            if on_progress is None:
                return await self._service.handle(request, self._caller)
            return await self._with_reports(request, on_progress)
        except SupervisorError:
            raise
        except Exception as error:  # a bug of ours costs one request, not every client's
            self._service.store.log("request_failed", traceback=traceback.format_exc())
            message = f"The runtime failed unexpectedly: {error!r}"
            raise SupervisorError(codes.UNAVAILABLE, message) from None

    async def _with_reports(self, request: Request[ReplyT], on_progress: OnProgress) -> ReplyT:
        """The runtime never waits for a client, so reports queue here, and the oldest are lost."""
        reports: deque[calls.Progress] = deque(maxlen=request.reports_kept)
        is_delivering = has_ended = False

        async def deliver() -> None:
            nonlocal is_delivering
            while reports:
                await on_progress(reports.popleft())
            is_delivering = False

        def report(progress: calls.Progress) -> None:
            nonlocal is_delivering
            reports.append(progress)
            if not (is_delivering or has_ended):
                is_delivering = True
                nursery.start_soon(deliver)

        outcome: ReplyT | Exception
        try:
            async with trio.open_nursery() as nursery:
                try:
                    outcome = await self._service.handle(request, self._caller, report)
                except Exception as error:  # the reports that came before it are still delivered
                    outcome = error
                finally:
                    has_ended = True
        except ExceptionGroup as group:  # from `on_progress`
            outcome = group.exceptions[0]
        if isinstance(outcome, Exception):
            raise outcome
        return outcome
