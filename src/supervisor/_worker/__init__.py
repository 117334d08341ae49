"""What runs in the process of a package, and the protocol by which the runtime talks to it."""

from supervisor._worker import protocol
from supervisor._worker.context import Context
from supervisor._worker.decorator import tool
from supervisor._worker.part import Part, PartBuilder
from supervisor._worker.protocol import NO_RECEIPT, ToolInfo
from supervisor._worker.schemas import Schema, describes_object, not_enforced, with_root_inlined
from supervisor._worker.signature import Signature

__all__ = [
    "NO_RECEIPT",
    "Context",
    "Part",
    "PartBuilder",
    "Schema",
    "Signature",
    "ToolInfo",
    "describes_object",
    "not_enforced",
    "protocol",
    "tool",
    "with_root_inlined",
]
