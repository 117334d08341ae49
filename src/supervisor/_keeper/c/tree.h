/*
 * Finds and signals the descendants of this process, which must be a subreaper.
 *
 * The tree is read from /proc, and it changes while we read: processes fork, exit and get new
 * parents. So a walk can miss a process, and nothing here proves that a tree is gone. Only reaping
 * can.
 *
 * `terminate_tree` is a best effort. It walks the tree once and sends each process one signal.
 * `sweep_tree` must not miss anything, so it does not rely on a walk. It kills our direct children,
 * which makes their children ours, and repeats until the caller's `reap` finds no child left.
 *
 * A pid can be reused as soon as its process is reaped, and a signal must never hit a stranger. So
 * there are only two ways in which a process is signalled. Our own child, or the group that it
 * leads, is signalled by number, which is safe because only we can reap it. Any other process is
 * signalled through a pidfd, after a check that the pidfd names the process that the walk saw.
 */
#ifndef TREE_H
#define TREE_H

#include "protocol.h"
#include "system.h"

/* Not 0, which is how /proc shows a group that is led from outside our pid namespace. */
#define EVERY_GROUP (-1)

/* Our descendants, except the children in `spared` and their descendants. */
struct tree {
    const struct pids *spared;
    bool scans;               /* the kernel lists no children, so all of /proc is read */
    bool saw_all;             /* whether the last reading of /proc was complete */
    struct listing signalled; /* the caller frees its items */
};

struct tree new_tree(const struct pids *spared);
/* The caller frees the items. */
struct pids children_now(struct tree *tree);
/* Also true if /proc cannot be read. */
bool tree_has_children(struct tree *tree);
/* Whether our descendants have left the group. */
bool group_is_gone(struct tree *tree, pid_t group);

/* Sends the signal, and SIGCONT so that a stopped process can act on it. */
void terminate_tree(struct tree *tree, int number, pid_t only_group);
void kill_tree(struct tree *tree, pid_t only_group);
/* Kills until `reap` says that nothing is left, and lists what outlives `seconds` as survivors. */
void sweep_tree(struct tree *tree, bool (*reap)(void), int child_signals, double seconds,
                struct listing *survivors);

/* Lists each process that was signalled, unless it is `except` or is listed already. */
void list_signalled(const struct tree *tree, pid_t except, struct listing *listing);
void list_alive(struct tree *tree, enum fate fate, size_t most, struct listing *listing);

#endif
