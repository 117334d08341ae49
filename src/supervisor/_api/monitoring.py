"""What calls have done: the record of each, and the metrics that they add up to."""

from datetime import datetime

from supervisor._api.base import Request, Requester, method
from supervisor._api.records import Record, optional
from supervisor._common.documents import Document
from supervisor._common.times import epoch_seconds


class RecordedCommand(Record):
    """A program that a call ran. `ended` is `None` for a job that outlived the call.

    Otherwise it is as in an `ExecResult`, or `"not_started"`.
    """

    program: str
    ended: str | None
    code: int | None
    duration: float | None
    argv: list[str] | None = optional(default=None)


class RecordedCall(Record):
    """A call that has ended. `error` is a code, and `digest` is `None` if it reached no version."""

    id: str
    tool: str
    digest: str | None
    caller: str
    at: str
    duration: float
    error: str | None
    commands: list[RecordedCommand]
    commands_left_out: int = optional(default=0)
    replayed: bool = optional(default=False)
    arguments: Document | None = optional(default=None)
    node: str | None = optional(default=None)


class RecordedCalls(Record):
    """Calls, oldest first. `dropped` counts those that could not be recorded, of any package."""

    calls: list[RecordedCall]
    dropped: int


class CallsRequest(Request[RecordedCalls], op="calls"):
    package: str | None = None  # or one tool
    since: float | None = None  # in seconds since the epoch
    failed: bool = False
    limit: int | None = None


class Metrics(Record):
    """`text` is in Prometheus's text format."""

    text: str


class MetricsRequest(Request[Metrics], op="metrics"):
    pass


class MonitoringMethods(Requester):
    @method
    async def calls(
        self,
        package: str | None = None,
        *,
        since: datetime | float | None = None,
        failed: bool = False,
        limit: int | None = None,
    ) -> RecordedCalls:
        """Return the recorded calls of every package, of one, or of one tool.

        `since` is a time, or a number of seconds ago. `limit` keeps only the latest calls.
        """
        return await self._request(CallsRequest(package, epoch_seconds(since), failed, limit))

    @method
    async def metrics(self) -> Metrics:
        """Return the counts of calls and commands, the queues and the versions, for Prometheus."""
        return await self._request(MetricsRequest())
