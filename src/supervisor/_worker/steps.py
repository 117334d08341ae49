"""The steps that the runtime may ask of a tool: run it, read its arguments, or ask its lookup."""

from collections.abc import Mapping

from supervisor._common import codes
from supervisor._common.outcomes import ArgumentsRefused, Receipt
from supervisor._common.values import encode_value
from supervisor._worker import loader, protocol
from supervisor._worker.canonical import encode_canonical
from supervisor._worker.context import Context
from supervisor.errors import SupervisorError


async def perform(tool: loader.Tool, call: protocol.RunTool, context: Context) -> bytes:
    """Do the step that the runtime asks for (see `protocol.Step`), and return its JSON."""
    if call.step == "reconcile":
        return await _reconcile(tool, call, context)
    try:
        arguments = tool.signature.bind(call.arguments, call.texts, lenient=call.lenient)
    except SupervisorError as error:
        raise ArgumentsRefused(error.code, error.message, **error.details) from None
    if call.step == "read":
        return tool.signature.canonical(arguments)
    return encode_value(call.tool, await tool.function(context, **arguments))


async def _reconcile(tool: loader.Tool, call: protocol.RunTool, context: Context) -> bytes:
    """Ask the tool's lookup for a receipt. It counts only if it is for the call's arguments."""
    assert tool.lookup and call.key
    receipt: object = await tool.lookup(context, call.key)
    if receipt is None:
        return protocol.NO_RECEIPT
    if not (isinstance(receipt, Receipt) and isinstance(receipt.arguments, Mapping)):
        raise _unconfirmed(f"gave a {type(receipt).__name__}, not Receipt(arguments, value)")
    try:
        claimed = encode_canonical(dict(receipt.arguments))
    except (TypeError, ValueError, RecursionError) as error:
        raise _unconfirmed(f"gave a receipt whose arguments are not JSON: {error}") from None
    # The receipt may leave out a default, or have 2 where the call has 2.0.
    if claimed != call.arguments and not tool.signature.are_equivalent(call.arguments, claimed):
        raise _unconfirmed(f"found a receipt for other arguments, {claimed.decode():.500}")
    return encode_value(f"the lookup of {call.tool}", receipt.value, ran=False)


def _unconfirmed(what: str) -> SupervisorError:
    return SupervisorError(codes.OUTCOME_UNKNOWN, f"The lookup {what}.")
