/*
 * A keeper of a pool, which runs one command after another for its host. `command.h` says how.
 *
 * Output does not pass through the keeper. It makes each command's pipes ahead of time and sends
 * the read ends to the host with its previous report, so starting a command takes one message.
 */
#include "keeper.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "children.h"
#include "command.h"

static int null;
static char **environment; /* of the last request that had one */

static int given_or(const struct request *request, enum slot slot, int usual) {
    return request->fds[slot] >= 0 ? request->fds[slot] : usual;
}

static bool start(struct request *request, struct reply *report, int *for_next_stage) {
    static char *no_variables[] = {NULL};
    if (request->environment) {
        free(environment);
        environment = request->environment;
        request->environment = NULL;
    }
    keeper.output.readers[READERS - 1] = request->fds[MASTER_SLOT];
    keeper.output.terminal = request->fds[TERMINAL_SLOT];
    request->fds[MASTER_SLOT] = request->fds[TERMINAL_SLOT] = -1;
    int out = given_or(request, STDOUT_SLOT, keeper.output.writers[0]);
    if (request->head.flags & FEEDS_NEXT_STAGE) {
        /* The usual pipe will not do, since a fork of the host may have copied its read end. */
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) != 0) {
            die("pipe2");
        }
        *for_next_stage = ends[0];
        out = keeper.output.to_next_stage = ends[1];
    }
    int err = given_or(request, STDERR_SLOT, keeper.output.writers[1]);
    struct program program = {
        .name = request->words[1],
        .argv = request->words + 1,
        .environment = environment ? environment : no_variables,
        .flags = request->head.flags,
        .sandbox = request->sandbox,
        .network = {request->fds[MAILBOX_READER_SLOT], request->fds[MAILBOX_WRITER_SLOT]},
        .cwd = request->words[0],
        .cwd_fd = request->fds[CWD_SLOT],
        .stdio = {given_or(request, STDIN_SLOT, null), out,
                  request->head.flags & MERGE_STDERR ? out : err},
        .terminal = keeper.output.terminal,
        .passed = request->passed,
        .passed_count = request->head.passed_count,
    };
    bool has_started = start_command(&request->head, &program, report);
    close_slots(request);
    return has_started;
}

/* Runs one command and reports on it. Returns whether this keeper can take another. */
static bool run(struct request *request) {
    struct reply report;
    struct output next_output;
    int for_next_stage = -1;
    bool has_started = start(request, &report, &for_next_stage);
    /* Made now, while the command runs, rather than while the host waits. */
    bool has_next_output = open_output(&next_output);
    if (has_started) {
        free_request(request); /* its strings can be large, and the command may run for long */
        if (request->head.flags & REPORT_START) {
            let_pipes_end(&keeper.output); /* a job's reader is to see their end at once */
            report_start(for_next_stage);
        }
    }
    close_once(&for_next_stage);
    if (has_started) {
        wait_until_gone(&report);
    }
    close_writers(&keeper.output);
    bool goes_on = children.gone && has_next_output && !keeper.dismissed;
    tell_host(&report, goes_on ? &next_output : NULL);
    free_request(request);
    stay_with_survivors(); /* the warden would adopt them, and blame them on another command */
    for (int i = 0; i < READERS; i++) {
        keeper.watched[DRAINED + i].fd = -1;
    }
    close_output(&keeper.output);
    keeper.output = next_output;
    return goes_on;
}

/* Waits for a RUN, with no output to watch. False if the host or the warden leaves first. */
static bool next_command(struct request *request) {
    struct pollfd *watched = keeper.watched;
    for (;;) {
        wait_for_events(watched, DRAINED, INFINITY);
        if (watched[WARDEN_PIDFD].revents || watched[HOST_PIDFD].revents) {
            tell_host(&(struct reply){.head.type = LEAVING}, NULL);
            return false;
        }
        if (watched[CHILD_SIGNALS].revents) {
            discard_pending(watched[CHILD_SIGNALS].fd);
        }
        if (watched[HOST].revents) {
            if (receive_request(keeper.host, request) != RECEIVED) {
                return false;
            }
            if (request->head.type == RUN) {
                return true;
            }
            free_request(request); /* it was meant for the last command */
        }
    }
}

void serve_as_keeper(int host, int host_pidfd, int warden_pidfd, double sweep_seconds) {
    if (setsid() < 0) {
        fail_to_start(host, "setsid");
    }
    int child_signals = become_subreaper("exec-keeper", host);
    set_up_keeper(child_signals, host, host_pidfd, warden_pidfd, sweep_seconds);
    if ((null = open("/dev/null", O_RDONLY | O_CLOEXEC)) < 0) {
        fail_to_start(host, "opening /dev/null");
    }
    if (!open_output(&keeper.output)) {
        fail_to_start(host, "pipe2");
    }
    tell_host(&(struct reply){.head.type = READY}, &keeper.output);
    struct request request;
    while (next_command(&request)) {
        if (!run(&request)) {
            return;
        }
    }
}
