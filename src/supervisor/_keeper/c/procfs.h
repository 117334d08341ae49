/*
 * Reads processes from /proc. Whatever it says may be out of date by the time that it returns.
 *
 * A /proc that is mounted with `hidepid` hides some processes. They still appear in their parent's
 * list of children, so they can be stopped like the others, but their names are unknown.
 */
#ifndef PROCFS_H
#define PROCFS_H

#include "system.h"

#define RUNNING (-1)
#define HIDDEN (-1)

struct process {
    pid_t pid, parent, group;
    long long born; /* clock ticks since boot, or HIDDEN; a reused pid has another */
    int status;     /* of `waitpid`, once no thread of it runs; until then RUNNING */
    char name[16];
};

struct processes {
    struct process *items;
    size_t count;
};

/* False if it has gone. It also describes a child of `parent` that /proc hides. */
bool describe_child(pid_t pid, pid_t parent, struct process *process);

/* Whether the kernel lists each thread's children. If not, a `scan` must stand in for that. */
bool kernel_lists_children(void);
/* Every process, sorted by its parent. */
struct processes scan_processes(void);
/*
 * Appends the children of `parent`: from `scan`, or from the kernel's lists if that is NULL.
 * False if they could not be read, because it has ended or we have no descriptor free, say.
 */
bool list_children(pid_t parent, const struct processes *scan, struct pids *children);

#endif
