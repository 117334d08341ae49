"""One running instance of a version, as its package and its calls see it.

Its package moves it from state to state (see `states.py`), and calls run on it. Where its workers
are is up to a subclass: `LocalGeneration` has one on this machine, and the `FleetGeneration` of
`placement/` has one on each node.
"""

import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from supervisor._common import codes
from supervisor._common.documents import Document
from supervisor._common.outcomes import NotBegun
from supervisor._common.tasks import Notifier
from supervisor._service.workers import states
from supervisor._service.workers.owners import ToolCall
from supervisor._service.workers.process import Failure
from supervisor._service.workers.start_queue import StartPriority
from supervisor._store import Settings
from supervisor._worker import protocol

# A version that crashes this often within the crash window is replaced.
CRASHES_TO_CONDEMN = 3

# Takes a wrapped server's notification that belongs to no call, and its tools if they have changed.
OnAnnouncement = Callable[[Document, list[protocol.ToolInfo] | None], None]


class Generation(ABC):
    """`on_change` is called when it is ready, when it has retired by itself, and at its end."""

    def __init__(
        self,
        package: str,
        digest: str,
        settings: Settings,
        priority: StartPriority,
        on_change: Callable[["Generation"], None],
    ) -> None:
        self.package = package
        self.digest = digest
        self.settings = settings  # its worker may declare more of them secret
        self.declared_keys: list[str] | None = []  # `None` if it takes any
        self.priority = priority
        self.state: states.State = "starting"
        self.tools: dict[str, protocol.ToolInfo] = {}  # empty until it has been ready
        self.failure: Failure | None = None  # final once it is disposed
        self.on_announcement: OnAnnouncement = lambda message, tools: None
        self._on_change = on_change
        self._born = time.monotonic()
        self._changed = Notifier()
        self._reservations = 0

    @property
    def age(self) -> float:
        return time.monotonic() - self._born

    @property
    def is_wrapped(self) -> bool:
        return f"{self.package}.{protocol.ANY_NAME}" in self.tools

    def tool_for(self, name: str, *, is_relayed: bool) -> protocol.ToolInfo | None:
        """A wrapped server answers for itself when an MCP client names no tool that it lists."""
        if name in self.tools or not is_relayed:
            return self.tools.get(name)
        return self.tools.get(f"{self.package}.{protocol.ANY_NAME}")

    def announce(self, message: Document, tools: list[protocol.ToolInfo] | None) -> None:
        if tools is not None:
            self.tools = {info.name: info for info in tools}
        self.on_announcement(message, tools)

    def runs_on(self, node: str) -> bool:
        """Whether that node of a fleet serves it."""
        return False

    # Its jobs.

    @abstractmethod
    def job_names(self) -> list[str]:
        """The names of the jobs and kept daemons that its disposal will stop, or has stopped."""

    @property
    @abstractmethod
    def has_running_jobs(self) -> bool: ...

    @property
    @abstractmethod
    def last_job_start(self) -> float:
        """When it last started a job with a name, by `time.monotonic`."""

    # What its package does with it.

    async def wait_started(self) -> None:
        """Until it is ready, or has begun to end."""
        await self._changed.until(lambda: self.state != "starting")

    async def wait_disposed(self) -> None:
        await self._changed.until(lambda: self.state == "disposed")

    async def wait_for_another_try(self) -> bool:
        """Once it is disposed: True if others may have spoilt its start, and it can avoid them."""
        return False

    @abstractmethod
    async def ping(self) -> None:
        """If it can still be swapped in afterwards, its worker was answering after this began.

        A canary that is silent raises, and is not ended, since a call may be keeping it busy.
        """

    def swap_in(self) -> None:
        self._move("swap_in")

    def try_out(self) -> None:
        self._move("try_out")

    @property
    def can_swap_in(self) -> bool:
        return self.state in ("ready", "canary")

    def retire(self) -> None:
        """Take no more calls, and be disposed when those that it has accepted have ended."""
        self._move("retire")
        if self.state == "disposing":
            self.dispose()
        self._dispose_if_drained()

    @abstractmethod
    def dispose(self, failure: Failure | None = None) -> None:
        """Begin to end: in good order, or by force after a failure. The first cause is kept."""

    @abstractmethod
    def _dispose_if_drained(self) -> None: ...

    def _move(self, move: states.Move) -> None:
        self.state = states.after(self.state, move)
        self._changed.notify()

    # Calls.

    @contextlib.contextmanager
    def reserved(self) -> Iterator["Generation"]:
        """For a call of several steps: it takes the later ones even if it is replaced."""
        self._reservations += 1
        try:
            yield self
        finally:
            self._reservations -= 1
            self._dispose_if_drained()

    def raise_unless_serving(self, tool: str) -> None:
        if self.state not in states.SERVING:
            message = f"{tool} did not begin, because its worker had just ended. Try again."
            raise NotBegun(codes.UNAVAILABLE, message)

    @abstractmethod
    async def call(self, wanted: ToolCall, step: protocol.Step = "run") -> bytes:
        """The tool's value as JSON. However this ends, the call's commands are gone by then."""

    @abstractmethod
    def has_call_older_than(self, moment: float) -> bool:
        """Whether a call that began by then, on `time.monotonic`, is still under way."""
