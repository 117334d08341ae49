/*
 * Reaps the children of a subreaper, and so proves that its descendants are gone.
 *
 * A process group cannot contain a command, because any process can leave its group with `setsid`.
 * But the kernel makes a *subreaper* the parent of every orphan among its descendants. While any
 * descendant lives, it therefore has a live child, and ECHILD from a wait proves that all are gone.
 */
#ifndef CHILDREN_H
#define CHILDREN_H

#include <stdint.h>

#include "system.h"

extern struct children {
    pid_t leader;      /* the program itself */
    int status;        /* the leader's, or NO_STATUS */
    bool holds_leader; /* it stays a zombie, so that the host can go on using its pid */
    struct pids held;  /* the leader while it is such a zombie, for a tree to leave out */
    bool gone;         /* no child is alive */
    bool more_to_reap;
    double cpu_time;
    long max_rss_kib;
} children;

/* Collects a batch of ended children, and returns `children.gone`. */
bool reap(void);
/* Stops holding the leader. Once it has ended, its pid may then name another process. */
void release_leader(void);
/* The peak memory of the largest child so far, in bytes, or 0 if that is not known. */
int64_t max_rss(void);

#endif
