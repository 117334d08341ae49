#include "lease.h"

#include <math.h>
#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

#include "system.h"

/* Waking up and walking the tree take time, which must come out of the grace. */
#define KILL_MARGIN_SECONDS 0.25

static struct {
    struct shared_lease *shared; /* or NULL */
    double deadline;             /* as last read; once it has expired, when that was */
    bool has_expired;
} lease = {.deadline = INFINITY};

bool map_lease(int file) {
    void *shared = mmap(NULL, sizeof *lease.shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED) {
        return false;
    }
    close(file);
    lease.shared = shared;
    return true;
}

bool check_lease(void) {
    if (!lease.shared || lease.has_expired) {
        return !lease.has_expired;
    }
    /* The clock comes first, so that a pause here cannot hide a renewal that was in time. */
    double time = now();
    double deadline = lease.shared->deadline;
    if (lease.shared->has_expired == 0) { /* or else this deadline may be that of a late renewal */
        lease.deadline = deadline;
        if (time < deadline) {
            return true;
        }
        lease.shared->has_expired = 1;
    }
    lease.deadline = time < lease.deadline ? time : lease.deadline;
    lease.has_expired = true;
    return false;
}

bool lease_has_expired(void) {
    return lease.has_expired;
}

double limit_to_lease(double seconds) {
    if (!lease.shared || lease.has_expired) {
        return seconds;
    }
    double left = lease.deadline - now();
    return left < seconds ? left : seconds;
}

double lease_grace_ends(void) {
    return lease.deadline + LEASE_GRACE_SECONDS - KILL_MARGIN_SECONDS;
}
