"""The runtime as a process: what runs in it, and its end."""

from supervisor._api.base import Done, Request, Requester, method
from supervisor._api.records import Record, optional

DRAIN_SECONDS = 10


class CommandEntry(Record):
    argv: list[str]
    keeper_pid: int | None  # None while it waits for a slot


class JobEntry(CommandEntry):
    name: str


class CallEntry(Record):
    tool: str
    age: float
    commands: list[CommandEntry]


class GenerationEntry(Record):
    package: str
    digest: str
    state: str
    age: float
    worker_pid: int | None
    keeper_pid: int | None
    calls: list[CallEntry]
    jobs: list[JobEntry]
    # With a fleet, each node has an entry of its own, and all the pids in it are that node's.
    node: str | None = optional(default=None)


class ProcessList(Record):
    pid: int | None
    generations: list[GenerationEntry]  # oldest first


class ProcessesRequest(Request[ProcessList], op="ps"):
    pass


class WatchRequest(Request[Done], op="watch"):
    """Reports progress at once and at each change in what is served, until shutdown begins."""


class ShutDown(Record):
    pid: int | None
    stopped_jobs: list[str]


class ShutdownRequest(Request[ShutDown], op="shutdown"):
    drain: float = DRAIN_SECONDS


class RuntimeMethods(Requester):
    @method
    async def shutdown(self, drain: float = DRAIN_SECONDS) -> None:
        """Refuse new work, finish every change, give calls `drain` seconds, and end all workers.

        Returns once no process of the runtime's remains, or raises `EXEC_CLEANUP`.
        """
        await self._request(ShutdownRequest(drain))
