"""The code that runs in a package's own process, and the protocol for talking to that process.

Start with `main`, the worker's loop, and `protocol`, its messages. `loader` runs a package's source
and finds its tools, and `signature` checks their arguments. `context`, `decorator` and `part` hold
what package authors import from `supervisor.sdk`.
"""

from supervisor._worker import protocol
from supervisor._worker.constraints import Schema, not_enforced
from supervisor._worker.context import Context
from supervisor._worker.decorator import tool
from supervisor._worker.part import Part, PartBuilder
from supervisor._worker.protocol import NO_RECEIPT, ToolInfo
from supervisor._worker.settings_class import Secret, settings
from supervisor._worker.signature import Signature, describes_object, with_root_inlined

__all__ = [
    "NO_RECEIPT",
    "Context",
    "Part",
    "PartBuilder",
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
