"""The code that runs in a package's own process, and the protocol for talking to that process.

Start with `main`, which runs the calls, and `protocol`, its messages. `loader` runs a package's
source and finds its tools, and `signature` checks their arguments. `link` and `jobs` ask the
runtime for commands and jobs. `schedulers` explains how the same code serves threads, `trio_loop`
and `asyncio_loop`. `context`, `blocking`, `decorator`, `part` and `past_jobs` hold what package
authors import from `supervisor.sdk`.
"""

from supervisor._worker import protocol
from supervisor._worker.blocking import BlockingContext
from supervisor._worker.constraints import Schema, not_enforced
from supervisor._worker.context import Context
from supervisor._worker.decorator import tool
from supervisor._worker.part import Part, PartBuilder
from supervisor._worker.past_jobs import PastJob
from supervisor._worker.protocol import NO_RECEIPT, ToolInfo
from supervisor._worker.schemas import describes_object, with_root_inlined
from supervisor._worker.settings_class import Secret, settings
from supervisor._worker.signature import Signature

__all__ = [
    "NO_RECEIPT",
    "BlockingContext",
    "Context",
    "Part",
    "PartBuilder",
    "PastJob",
    "Schema",
    "Secret",
    "Signature",
    "ToolInfo",
    "describes_object",
    "not_enforced",
    "protocol",
    "settings",
    "tool",
    "with_root_inlined",
]
