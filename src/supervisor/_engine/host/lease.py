"""The host's side of a lease. `_keeper/c/lease.h` says how the keepers enforce it."""

import math
import mmap
import os
import time

from supervisor._keeper import messages

LEASE_GRACE_SECONDS = messages.LEASE_GRACE_SECONDS


class Lease:
    """A deadline, by `time.monotonic`, after which no command of its drivers may run.

    Once it has expired, their keepers start nothing and end all that they keep, even if this
    process is frozen. They send SIGKILL within `LEASE_GRACE_SECONDS` of the deadline.

    Use it from one thread, and close it.
    """

    def __init__(self, deadline: float) -> None:
        from supervisor._keeper import linux  # which fails to load on other systems

        if math.isnan(deadline):
            raise ValueError("The deadline of a lease must be a number.")
        self._fd = linux.memory_file()
        try:
            os.ftruncate(self._fd, messages.LEASE_BYTES)
            self._memory = mmap.mmap(self._fd, messages.LEASE_BYTES)
        except OSError:
            linux.close(self._fd)
            raise
        # A view writes an item with one aligned store. `struct.pack_into` would first clear it.
        self._words = memoryview(self._memory).cast("d")
        self._words[messages.LEASE_DEADLINE] = self._deadline = deadline
        self._has_expired = False

    def fileno(self) -> int:
        """The memory file, for a warden."""
        return self._fd

    @property
    def deadline(self) -> float:
        """The latest deadline that it was given in time. `expire` does not change it."""
        return self._deadline

    @property
    def is_held(self) -> bool:
        """False for good once the deadline has passed, or a keeper has acted as if it had."""
        if self._has_expired:
            return False
        if time.monotonic() < self._deadline and not self._words[messages.LEASE_HAS_EXPIRED]:
            return True
        self.expire()
        return False

    def renew(self, deadline: float) -> None:
        """Move the deadline forward. It never moves back, and an expired lease stays expired."""
        if self.is_held and deadline > self._deadline:
            self._words[messages.LEASE_DEADLINE] = self._deadline = deadline

    def expire(self) -> None:
        """End it now. No command starts any more, but this wakes no keeper.

        Each notices by the deadline that it last read. Close the drivers to tell them at once.
        """
        if not self._has_expired:
            self._words[messages.LEASE_HAS_EXPIRED] = 1
            self._has_expired = True

    def close(self) -> None:
        """Expire it, and free its memory file. It may be called more than once."""
        self.expire()
        if not self._memory.closed:
            self._words.release()
            self._memory.close()
            os.close(self._fd)
            self._fd = -1
