/*
 * Takes one command from its start until none of its processes is left. Start reading here.
 *
 * A *keeper* is a process that does this. It runs only one command at a time, so every child that
 * it adopts belongs to that command. `keeper.c` has the keepers of a pool, which run one command
 * after another. `direct.c` has the keeper that a host starts for a single command.
 *
 * `wait_until_gone` has the steps of a command's end:
 *
 * 1. Wait until the program exits, its timeout passes, or the host asks for a stop.
 * 2. If it exited, give its descendants `linger` seconds to follow.
 * 3. Send the stop signal to all that is left, and wait for `grace` seconds.
 * 4. Send SIGKILL until nothing is left. Whatever outlives that is reported as a survivor.
 *
 * With KEEP_DAEMONS, steps 3 and 4 first cover only the program's own process group. The keeper
 * then reports the command as over, and stays with the daemons until they end or are to be stopped.
 *
 * Every step waits in the one loop `wait_until`. The keeper times the steps itself, so a stalled
 * host cannot stretch a timeout. It also watches the pidfds of the host and the warden. If either
 * dies, it stops its command in the same way and exits.
 *
 * If the host has a lease (see `lease.h`), no wait lasts beyond its deadline. When it expires, the
 * command is stopped as DISPOSED at whatever step it is, with its daemons, and its grace is cut to
 * that of the lease.
 */
#ifndef COMMAND_H
#define COMMAND_H

#include "output.h"
#include "protocol.h"
#include "spawn.h"
#include "system.h"

/* What the loop watches. An entry is switched off by setting its descriptor to -1. */
enum source {
    CHILD_SIGNALS,
    HOST,
    HOST_PIDFD,
    WARDEN_PIDFD,
    DRAINED, /* the first of the output's readers, which are off until the host lets go of them */
    WATCHED = DRAINED + READERS
};

extern struct keeper {
    struct pollfd watched[WATCHED];
    int host, host_pidfd;
    double sweep_seconds;
    struct output output;
    bool is_direct; /* its command then outlives the host's socket, and ends only with the host */
    bool dismissed; /* the host or the warden has left, so this command is the last */
} keeper;

void set_up_keeper(int child_signals, int host, int host_pidfd, int warden_pidfd,
                   double sweep_seconds);
/* Sends the reply and frees its listing. The read ends of `output`, if any, go with it. */
void tell_host(struct reply *reply, const struct output *output);

/* False if the program could not be started. `report` then says why, and is complete. */
bool start_command(const struct request_head *request, const struct program *program,
                   struct reply *report);
/* The read end of the pipe to the next stage goes with it, unless that is -1. */
void report_start(int pipe);
void wait_until_gone(struct reply *report);

/* Waits while any child lives, unless the host or the warden has left. */
void stay_with_survivors(void);
/* Waits briefly for the host to let go of the program's pid, and then reaps the program. */
void wait_until_released(void);

#endif
