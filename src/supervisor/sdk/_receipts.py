"""Holds a lookup's receipt against the arguments of the call that it is to confirm."""

import contextlib
from collections.abc import Mapping

from supervisor.errors import SupervisorError
from supervisor.sdk._outcomes import Receipt
from supervisor.sdk._signature import Signature
from supervisor.sdk._values import encode_sorted


def confirmed_value(receipt: object, arguments: bytes, signature: Signature) -> object:
    """The value of a receipt that is for these canonical arguments. Raises for anything else."""
    if receipt is None:
        raise _unconfirmed("found no receipt", no_receipt=True)
    if not (isinstance(receipt, Receipt) and isinstance(receipt.arguments, Mapping)):
        raise _unconfirmed(f"gave a {type(receipt).__name__}, not Receipt(arguments, value)")
    claimed = encode_sorted(dict(receipt.arguments))
    if claimed == arguments:
        return receipt.value
    # The receipt may leave out a default, or hold 2 for 2.0. This version's reading settles that.
    with contextlib.suppress(SupervisorError):
        ours, theirs = (signature.canonical(signature.bind(a, [])) for a in (arguments, claimed))
        if ours == theirs:
            return receipt.value
    raise _unconfirmed(f"found a receipt for other arguments, {claimed.decode():.500}")


def _unconfirmed(what: str, **details: object) -> SupervisorError:
    return SupervisorError("OUTCOME_UNKNOWN", f"The lookup {what}.", **details)
