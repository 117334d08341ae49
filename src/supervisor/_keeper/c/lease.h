/*
 * A *lease* is a deadline after which no command may run, and which the host keeps moving forward.
 * The keepers enforce it, so a host that is frozen cannot keep its commands alive.
 *
 * It lives in a memory file, so a renewal is one store and no message. The warden maps the file,
 * and its keepers inherit the mapping. A command loses it at `execve`. The host's side is
 * `_engine/host/lease.py`.
 *
 * Whoever finds that the deadline has passed sets `has_expired` before it acts, and nothing clears
 * that. So a late renewal revives nothing, and a host that hears of a command which the lease has
 * ended already finds the lease expired.
 *
 * Without a lease, as in a direct keeper, it is held for ever and nothing here reads the clock.
 */
#ifndef LEASE_H
#define LEASE_H

#include <stdbool.h>

/* Every process has been sent SIGKILL this long after the deadline, whatever its own grace. */
#define LEASE_GRACE_SECONDS 2

struct shared_lease {
    _Atomic double deadline;    /* by `now`; only the host writes it */
    _Atomic double has_expired; /* 0 or 1; a double, so that the host needs only one view */
};

/* Maps the file and closes it. False if it cannot be mapped. */
bool map_lease(int file);

/* Reads the lease again. The functions below answer from the last such reading. */
bool check_lease(void);
bool lease_has_expired(void);
/* `seconds`, or less if the lease must be checked before then. */
double limit_to_lease(double seconds);
/* Once it has expired: when to begin with SIGKILL, by `now`. */
double lease_grace_ends(void);

#endif
