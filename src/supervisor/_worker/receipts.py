"""Holds a lookup's receipt against the arguments of the call that it is to confirm."""

import contextlib
from collections.abc import Mapping

from supervisor._common import codes
from supervisor._common.outcomes import Receipt
from supervisor._worker.canonical import encode_canonical
from supervisor._worker.signature import Signature
from supervisor.errors import SupervisorError


def confirmed_value(receipt: object, arguments: bytes, signature: Signature) -> object:
    """The value of a receipt that is for these canonical arguments. Raises for anything else."""
    if not (isinstance(receipt, Receipt) and isinstance(receipt.arguments, Mapping)):
        raise _unconfirmed(f"gave a {type(receipt).__name__}, not Receipt(arguments, value)")
    try:
        claimed = encode_canonical(dict(receipt.arguments))
    except (TypeError, ValueError, RecursionError) as error:
        raise _unconfirmed(f"gave a receipt whose arguments are not JSON: {error}") from None
    if claimed == arguments:
        return receipt.value
    # The receipt may leave out a default, or hold 2 for 2.0. This version's reading settles that.
    with contextlib.suppress(SupervisorError):
        ours, theirs = (signature.canonical(signature.bind(a, [])) for a in (arguments, claimed))
        if ours == theirs:
            return receipt.value
    raise _unconfirmed(f"found a receipt for other arguments, {claimed.decode():.500}")


def _unconfirmed(what: str) -> SupervisorError:
    return SupervisorError(codes.OUTCOME_UNKNOWN, f"The lookup {what}.")
