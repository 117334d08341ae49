/*
 * Hands on to a direct keeper's program what the host set up for it.
 *
 * The host believes that its child is the program, but that child becomes the warden. Most of its
 * state reaches the program through the two forks unchanged. This is the rest: what a fork loses,
 * and what the warden has to change for its own work.
 */
#ifndef INHERITED_H
#define INHERITED_H

#include <sys/time.h>

#include "system.h"

struct inherited {
    uint64_t signal_mask;
    bool ignores_children; /* SIGCHLD was ignored */
    bool leads_session, leads_group;
    int terminal; /* which the program is to control, or be in the foreground of; else -1 */
    struct itimerval alarm;
    /* Shared with the warden, which needs the program's pid even if the keeper is killed. */
    volatile pid_t *program_pid;
};

/* The first thing that the warden does. It leaves every signal blocked. */
void set_inherited_aside(struct inherited *inherited);
/* In the program, just before its exec. */
bool restore_inherited(const struct inherited *inherited);

#endif
