/* Starts a program in a session of its own, with nothing inherited by accident. */
#ifndef SPAWN_H
#define SPAWN_H

#include "protocol.h"

struct program {
    char **argv;
    char **environment;
    const char *cwd;
    int cwd_fd; /* used in place of the path, unless it is -1 */
    int stdio[3];
    int terminal; /* becomes its controlling terminal and its stdio, unless it is -1 */
    bool loopback_only;
};

struct spawn_failure {
    int error;
    enum step step;
    const char *path; /* valid until the request is freed, or the next program is started */
};

/* Returns its pid, or else -1 with `failure` filled in and no child left behind. */
pid_t spawn_program(const struct program *program, struct spawn_failure *failure);

#endif
