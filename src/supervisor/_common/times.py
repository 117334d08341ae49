"""The `since` of a request."""

import time
from datetime import datetime

from supervisor._common import checks

_LAST_SECOND = 253402300799  # of the year 9999


def epoch_seconds(since: datetime | float | None) -> float | None:
    """A number is seconds ago. A `datetime` with no zone is local time, as elsewhere in Python."""
    if since is None:
        return None
    if not isinstance(since, datetime):
        return max(time.time() - checks.seconds("since", since), 0)
    try:
        return min(max(since.timestamp(), 0), _LAST_SECOND)
    except (OverflowError, ValueError):
        raise checks.invalid(f"{since} is out of the range of times.") from None
