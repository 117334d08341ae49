"""The head's view of one node that works for its runtime, and of one replica there."""

import math
import time
from collections.abc import Callable

import trio

from supervisor._common import codes
from supervisor._fleet import Session
from supervisor._service.placement import messages
from supervisor._service.workers import Failure, OnAnnouncement, RuntimeHost


class Site:
    """It lasts for one session, so a node that returns begins with nothing."""

    def __init__(
        self,
        host: RuntimeHost,
        session: Session,
        request: messages.Serve,
        on_output: Callable[[str, messages.Output], None],
        on_change: Callable[[], None],
    ) -> None:
        self.name = session.name
        self.session = session
        self.has_answered = False
        self.problem: str | None = None  # why it runs no package
        self.is_closing = False  # with its fleet
        self._host = host
        self._on_output = on_output
        self._on_change = on_change
        self.task = session.begin(request, "its packages", self._hear, on_change)

    @property
    def is_usable(self) -> bool:
        """Whether work can be sent there now."""
        is_open = self.session.state == "ready" and not self.task.ended.is_set()
        return is_open and self.has_answered and self.problem is None and not self.is_closing

    def _hear(self, event: object) -> None:
        match event:
            case messages.Output():
                self._on_output(self.name, event)
            case messages.Logged():
                self._host.log(event.event, node=self.name, **event.fields)
            case messages.Serving():
                self.has_answered, self.problem = True, event.problem
                self._on_change()


class Replica:
    """A generation's worker on one node. Making one starts it."""

    def __init__(
        self, site: Site, request: messages.StartReplica, on_change: Callable[["Replica"], None]
    ) -> None:
        self.site = site
        self.ready: messages.ReplicaReady | None = None
        self.is_ending = False  # it takes no more calls
        self.is_set_aside = False  # a tool is stuck in it, and it ends when its other calls have
        self.jobs = messages.ReplicaJobs()
        self.last_job_start = -math.inf  # on the head's clock
        self.began = trio.current_time()
        self.on_announcement: OnAnnouncement = lambda message, tools: None
        self._on_change = on_change
        what = f"the worker of {request.version.package}"
        self.task = site.session.begin(request, what, self._hear, self._on_end)

    @property
    def takes_calls(self) -> bool:
        return self.ready is not None and not self.is_ending and self.site.is_usable

    @property
    def is_gone(self) -> bool:
        return self.task.ended.is_set()

    @property
    def holds_jobs_of_tools(self) -> bool:
        return bool(self.jobs.held_by_tools or self.jobs.has_daemons_of_tools)

    @property
    def failure(self) -> Failure | None:
        """Once it is gone. The loss of its node is none, since that says nothing of the version."""
        if (error := self.task.error) and error.code != codes.NODE_LOST:
            return Failure("host", error.message, error.code)
        ended: messages.ReplicaEnded | None = self.task.value
        return ended.failure if ended else None

    async def wait_disposed(self) -> None:
        await self.task.ended.wait()

    def _hear(self, event: object) -> None:
        match event:
            case messages.ReplicaReady():
                self.ready = event
                self._on_change(self)
            case messages.ReplicaJobs():
                if event.last_start != self.jobs.last_start:
                    self.last_job_start = time.monotonic()
                self.jobs = event
            case messages.ReplicaAnnouncement():
                self.on_announcement(*event)
            case messages.ReplicaSetAside():
                self.is_ending = self.is_set_aside = True
                self._on_change(self)

    def _on_end(self) -> None:
        self.is_ending = True
        names = self.task.value.job_names if self.task.value else self.jobs.names
        self.jobs = messages.ReplicaJobs(names)
        self._on_change(self)
