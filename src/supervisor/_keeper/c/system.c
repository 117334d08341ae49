#include "system.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "protocol.h"

/* The same on every architecture that we support. */
#define PIDFD_SEND_SIGNAL_CALL 424
#define PIDFD_OPEN_CALL 434
#define CLOSE_RANGE_CALL 436

#define LONGEST_POLL_SECONDS 3600

bool has_pid(const struct pids *pids, pid_t pid) {
    for (size_t i = 0; i < pids->count; i++) {
        if (pids->items[i] == pid) {
            return true;
        }
    }
    return false;
}

void die(const char *what) {
    fprintf(stderr, "%s failed (%s)\n", what, strerror(errno));
    _exit(1);
}

void *resize(void *memory, size_t size) {
    void *resized = realloc(memory, size);
    if (!resized) {
        die("realloc");
    }
    return resized;
}

void close_once(int *fd) {
    if (*fd >= 0) {
        close(*fd);
        *fd = -1;
    }
}

static bool is_among(int fd, const int *fds, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (fds[i] == fd) {
            return true;
        }
    }
    return false;
}

/* Linux 5.9 has a call for this, which is much cheaper than listing the descriptors. */
static bool close_gaps(const int *kept, size_t count) {
    for (unsigned first = 0, next;; first = next + 1) {
        next = ~0U;
        for (size_t i = 0; i < count; i++) {
            next =
                (unsigned)kept[i] >= first && (unsigned)kept[i] < next ? (unsigned)kept[i] : next;
        }
        if (next > first && syscall(CLOSE_RANGE_CALL, first, next - 1, 0) != 0) {
            return false;
        }
        if (next == ~0U) {
            return true;
        }
    }
}

bool close_all_but(const int *kept, size_t count) {
    if (close_gaps(kept, count)) {
        return true;
    }
    DIR *folder = opendir("/proc/self/fd");
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (entry->d_name[0] != '.' && fd != dirfd(folder) && !is_among(fd, kept, count)) {
            close(fd);
        }
    }
    return folder && closedir(folder) == 0;
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

void wait_for_events(struct pollfd *watched, size_t count, double seconds) {
    seconds = seconds < 0 ? 0 : seconds > LONGEST_POLL_SECONDS ? LONGEST_POLL_SECONDS : seconds;
    struct timespec limit = {.tv_sec = (time_t)seconds};
    limit.tv_nsec = (long)((seconds - (double)limit.tv_sec) * 1e9);
    /* We have no signal handlers, but a stop can still interrupt the call. */
    if (ppoll(watched, count, &limit, NULL) < 0 && errno != EINTR) {
        die("ppoll");
    }
}

bool discard_pending(int fd) {
    static char sink[64 * 1024];
    ssize_t size = read(fd, sink, sizeof sink);
    return size > 0 || (size < 0 && errno == EAGAIN); /* a terminal reports its end as an error */
}

bool exists(pid_t pid_or_minus_group) {
    return kill(pid_or_minus_group, 0) == 0 || errno != ESRCH;
}

int open_pidfd(pid_t pid) {
    return (int)syscall(PIDFD_OPEN_CALL, pid, 0);
}

void signal_pidfd(int pidfd, int number) {
    syscall(PIDFD_SEND_SIGNAL_CALL, pidfd, number, NULL, 0);
}

/* These bypass the C library, which would leave out the signals that it reserves for threads. */

uint64_t set_signal_mask(uint64_t mask) {
    uint64_t earlier = 0;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, &earlier, sizeof mask);
    return earlier;
}

void block_signals(void) {
    const uint64_t default_action[4] = {0};
    set_signal_mask(UINT64_MAX);
    /* An ignored SIGCHLD would also make the kernel throw exit statuses away. */
    for (int number = 1; number <= SIGNAL_COUNT; number++) {
        syscall(SYS_rt_sigaction, number, default_action, NULL, sizeof(uint64_t));
    }
}

int become_subreaper(const char *name, int host) {
    if (prctl(PR_SET_CHILD_SUBREAPER, 1UL, 0UL, 0UL, 0UL) != 0) {
        fail_to_start(host, "prctl(PR_SET_CHILD_SUBREAPER)");
    }
    prctl(PR_SET_NAME, name, 0UL, 0UL, 0UL);
    /* `ps` shows argv[0], which a keeper inherits from the warden. The names are equally long. */
    if (strlen(program_invocation_name) == strlen(name)) {
        memcpy(program_invocation_name, name, strlen(name));
    }
    /* Only SIGCHLD matters, but blocked signals that nobody reads would use up the user's quota. */
    sigset_t every_signal;
    memset(&every_signal, 0xff, sizeof every_signal); /* `sigfillset` leaves out reserved ones */
    int signals = signalfd(-1, &every_signal, SFD_CLOEXEC | SFD_NONBLOCK);
    if (signals < 0) {
        fail_to_start(host, "signalfd");
    }
    return signals;
}
