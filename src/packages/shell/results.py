"""What the tools return. A class's docstring is its description in the output schema."""

from dataclasses import dataclass

from supervisor.exec import Leftover


@dataclass
class Ran:
    """`output` is the start of stdout and stderr together; `omitted_bytes` later comes `tail`.

    `ok` means that it exited by itself with 0, whatever was left out or stopped. `total_bytes` is
    all that it wrote, including the earlier drawings of redrawn lines, which are not shown.
    """

    ok: bool
    ended: str
    code: int | None
    signal: str | None
    output: str
    omitted_bytes: int
    tail: str
    total_bytes: int
    lossy: bool
    stopped: list[Leftover]
    notes: list[str]


@dataclass
class JobState:
    """`ended`, `code` and `signal` are null while it runs. `running` is null if it is not known."""

    name: str
    command: str
    pid: int
    running: bool | None
    ended: str | None
    code: int | None
    signal: str | None
    ports: list[int]
    stopped: list[Leftover]
    notes: list[str]
    started_by: str | None


@dataclass
class Read:
    """Pass `cursor` to the next read. `dropped_bytes` before `output` are no longer kept."""

    output: str
    cursor: int
    dropped_bytes: int
    more: bool
    lossy: bool
    job: JobState
