"""A call's arguments as JSON, within their limits. Clients check these too, before they send."""

import json
import os
from collections.abc import Mapping

from supervisor._common import checks
from supervisor._common.limits import ARGUMENTS_BYTES, check_size, nests_too_deeply, too_deep

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=os.fspath).encode


def encode_arguments(arguments: object) -> bytes:
    if not isinstance(arguments, Mapping | None):
        kind = type(arguments).__name__
        raise checks.invalid(f"The arguments must map names to values, and are a {kind}.")
    try:
        data = _encode(dict(arguments or {})).encode()
    except RecursionError:
        raise too_deep("An argument is") from None
    except (TypeError, ValueError) as error:
        raise checks.invalid(f"The arguments must be JSON values: {error}.") from None
    check_size("The arguments' JSON", len(data), ARGUMENTS_BYTES, "Pass large data in a file.")
    if nests_too_deeply(data):
        raise too_deep("An argument is")
    return data
