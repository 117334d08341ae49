/* Small things that every part needs, and the system calls that an older C library lacks. */
#ifndef SYSTEM_H
#define SYSTEM_H

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Reaping without a bound would let a fast forker keep us from ever killing it. */
#define REAP_BATCH 256
#define SIGNAL_COUNT 64

/* Adds to a struct with `items` and `count`. The array doubles whenever `count` is a power of 2. */
#define APPEND(list, item)                                                                         \
    do {                                                                                           \
        if (!(list)->items || ((list)->count & ((list)->count - 1)) == 0) {                        \
            size_t room = (list)->count ? 2 * (list)->count : 1;                                   \
            (list)->items = resize((list)->items, room * sizeof *(list)->items);                   \
        }                                                                                          \
        (list)->items[(list)->count++] = (item);                                                   \
    } while (0)

struct pids {
    pid_t *items;
    size_t count;
};

bool has_pid(const struct pids *pids, pid_t pid);

/* Says on stderr what has just failed, and exits. The parent then ends what this process ran. */
_Noreturn void die(const char *what);
/* `realloc`, which dies if there is no memory. */
void *resize(void *memory, size_t size) __attribute__((returns_nonnull));
/* Closes the descriptor if it is open, and sets it to -1. */
void close_once(int *fd);
/* False if the open descriptors cannot be found out. */
bool close_all_but(const int *kept, size_t count);

/* Seconds on the monotonic clock. */
double now(void);
/* `poll`, with a limit in seconds that may be negative or infinite. It may return early. */
void wait_for_events(struct pollfd *watched, size_t count, double seconds);
/* Reads and drops what a non-blocking descriptor holds. False at its end of file. */
bool discard_pending(int fd);

bool exists(pid_t pid_or_minus_group);
int open_pidfd(pid_t pid);
void signal_pidfd(int pidfd, int number);

/* Blocks every signal, and gives each its default action, which is what a command then inherits. */
void block_signals(void);
/* Returns the mask that it replaces. */
uint64_t set_signal_mask(uint64_t mask);

/*
 * Takes a name of our own, and adopts every orphan among our descendants. Returns a descriptor that
 * is readable while a signal is pending. If it cannot, it tells the host and exits.
 */
int become_subreaper(const char *name, int host);

#endif
