/* Starts a program. */
#ifndef SPAWN_H
#define SPAWN_H

#include "inherited.h"
#include "namespaces.h"
#include "protocol.h"

struct program {
    const char *name; /* the file to run, which is looked up in PATH unless it has a slash */
    char **argv;
    char **environment;
    unsigned flags; /* of the request */
    struct sandbox sandbox;
    struct mailbox network; /* of the shared network that it joins, unless its reader is -1 */
    /*
     * A direct keeper's program inherits everything, and the fields after this one are unused. Any
     * other gets a session of its own, and only what those fields name.
     */
    const struct inherited *inherited;
    const char *cwd;
    int cwd_fd; /* used in place of the path, unless it is -1 */
    int stdio[3];
    int terminal; /* becomes its controlling terminal and its stdio, unless it is -1 */
    const struct passed *passed;
    size_t passed_count;
};

struct spawn_failure {
    int error;
    enum step step;
    const char *path; /* valid until the request is freed, or the next program is started */
};

/* Returns its pid, or else -1 with `failure` filled in and no child left behind. */
pid_t spawn_program(const struct program *program, struct spawn_failure *failure);

#endif
