/*
 * Confines the process that is about to become a program. Each part covers gaps of the others:
 *
 * - Mounts stop writes, `chmod` included, and hide paths. See mounts.h.
 * - Landlock stops signals, tracing and connections to anything outside. It also stops the writes
 *   that a read-only mount lets through, such as those to a named pipe.
 * - With no capabilities, even root cannot undo the mounts.
 * - seccomp stops changes to the limits of other processes. See seccomp.c.
 *
 * There is no pid namespace, whose first process would stand between the keeper and the program's
 * descendants. So pids, signals and leftovers are as they are outside.
 */
#ifndef SANDBOX_H
#define SANDBOX_H

#include "protocol.h"

/* Returns NO_STEP, or else the step that failed, with `errno` and perhaps `*failed_path` set. */
enum step enter_sandbox(const struct sandbox *sandbox, unsigned flags, const char **failed_path);

#endif
