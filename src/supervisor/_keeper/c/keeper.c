/*
 * A keeper runs one command at a time, and reports when none of its processes is left.
 *
 * A process group cannot contain a command, because any process can leave its group with `setsid`.
 * So the keeper is a *subreaper*: the kernel makes it the parent of every orphan among its
 * descendants. While any descendant lives, the keeper therefore has a child, and ECHILD from
 * `wait4` proves that all are gone. It runs only one command at a time, so every child belongs to
 * that command.
 *
 * `wait_until_gone` has the steps of a command's end:
 *
 * 1. Wait until the program exits, its timeout passes, or the host asks for a stop.
 * 2. If it exited, give its descendants `linger` seconds to follow.
 * 3. Send SIGTERM to all that is left, and wait for `grace` seconds.
 * 4. Send SIGKILL until nothing is left. Whatever outlives that is reported as a survivor.
 *
 * With KEEP_DAEMONS, steps 3 and 4 first cover only the program's own process group. The keeper
 * then reports the command as over, and stays with the daemons until they end or are to be stopped.
 *
 * Every step waits in the one loop `wait_until`. The keeper times the steps itself, so a stalled
 * host cannot stretch a timeout. It also watches the pidfds of the host and the warden. If either
 * dies, it stops its command in the same way and exits.
 *
 * Output does not pass through the keeper. It makes each command's pipes ahead of time and sends
 * the read ends to the host with its previous report, so starting a command takes one message.
 */
#include "keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "output.h"
#include "protocol.h"
#include "spawn.h"
#include "system.h"
#include "tree.h"

#define GROUP_POLL_SECONDS 0.01
/* The kernel's counts of resident pages are approximate. */
#define RSS_SLACK_KIB 1024

/* What the loop watches. An entry is switched off by setting its descriptor to -1. */
enum source {
    CHILD_SIGNALS,
    HOST,
    HOST_PIDFD,
    WARDEN_PIDFD,
    DRAINED, /* the first of the output's readers, which are off until `drain` */
    WATCHED = DRAINED + READERS
};

static struct {
    struct pollfd watched[WATCHED];
    int host;
    int null;
    double sweep_seconds;
    char **environment; /* of the last request that had one */
    struct output output, next_output;
    bool has_next_output;
    bool dismissed; /* the host or the warden has left, so this command is the last */
} keeper;

static struct command {
    pid_t leader; /* the program itself */
    int status;   /* the leader's */
    bool gone;    /* no child is left */
    bool more_to_reap;
    bool awaiting_drain; /* KEPT was sent, and the host has not answered it */
    uint8_t stop_reason;
    double started, grace_ends; /* by `now` */
    double cpu_time;
    long max_rss_kib;
} command;

/* Collects a batch of ended children. True once there is no child at all. */
static bool reap(void) {
    command.more_to_reap = false;
    for (int i = 0; i < REAP_BATCH; i++) {
        int status;
        struct rusage usage;
        pid_t pid = wait4(-1, &status, WNOHANG, &usage);
        if (pid <= 0) {
            return command.gone = pid < 0 && errno == ECHILD;
        }
        if (WIFSTOPPED(status)) {
            continue; /* a child that has made us its tracer, and has not ended */
        }
        if (pid == command.leader && command.status == NO_STATUS) {
            command.status = status;
        }
        command.cpu_time += (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
                            (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
        if (usage.ru_maxrss > command.max_rss_kib) {
            command.max_rss_kib = usage.ru_maxrss;
        }
    }
    command.more_to_reap = true;
    return false;
}

/* A child's peak memory starts at its parent's, so a figure at or below ours says nothing. */
static int64_t max_rss(void) {
    static long floor_kib;
    struct rusage own;
    if (command.max_rss_kib > floor_kib && getrusage(RUSAGE_SELF, &own) == 0) {
        floor_kib = own.ru_maxrss + RSS_SLACK_KIB; /* our own peak can only have risen */
    }
    return command.max_rss_kib > floor_kib ? (int64_t)command.max_rss_kib * 1024 : 0;
}

/* Sends the reply and frees its listing. The read ends of `output`, if any, go with it. */
static void tell_host(struct reply *reply, const struct output *output) {
    if (output) {
        reply->has_fds = true;
        reply->fds[0] = output->readers[0];
        reply->fds[1] = output->readers[1];
    }
    errno = send_reply(keeper.host, reply);
    if (errno == EPIPE || errno == ECONNRESET) {
        keeper.dismissed = true;
    } else if (errno) {
        die("sendmsg");
    }
    free(reply->listing.items);
    reply->listing = (struct listing){0};
}

static void ask_to_stop(uint8_t reason) {
    if (command.stop_reason == NOT_STOPPED) {
        command.stop_reason = reason;
    }
}

static void shorten_grace(double seconds) {
    double ends = now() + seconds;
    if (ends < command.grace_ends) {
        command.grace_ends = ends;
    }
}

/* Discards the output from now on. The host no longer reads it, and writers would block. */
static void drain(void) {
    for (int i = 0; i < READERS; i++) {
        keeper.watched[DRAINED + i].fd = keeper.output.readers[i];
    }
}

static void handle_request(const struct request_head *request) {
    if (request->type == DRAIN) {
        command.awaiting_drain = false;
        drain();
    } else if (request->type == SIGNAL && command.status == NO_STATUS) {
        killpg(command.leader, request->value); /* unreaped, so its pid still names its group */
    } else if (request->type == STOP && !command.awaiting_drain) {
        /* Until the DRAIN, a STOP was meant for the command, which is over. */
        ask_to_stop(request->value);
        shorten_grace(request->grace);
    }
}

static void handle_event(int source) {
    struct pollfd *watched = &keeper.watched[source];
    struct request request;
    if (source == CHILD_SIGNALS) {
        /* Put off until now, so that the host wakes once for the end of file and the report. */
        let_pipes_end(&keeper.output);
        discard_pending(watched->fd);
    } else if (source >= DRAINED) {
        if (!discard_pending(watched->fd)) {
            watched->fd = -1;
        }
    } else if (source == HOST && receive_request(keeper.host, &request) == RECEIVED) {
        handle_request(&request.head);
        free_request(&request);
    } else { /* the host has hung up or died, or the warden has died */
        watched->fd = -1;
        keeper.dismissed = true;
        ask_to_stop(source == WARDEN_PIDFD ? WARDEN_LOST : DISPOSED);
        if (source != WARDEN_PIDFD) {
            drain();
        }
    }
}

/* Handles events until no child is left, `done` holds, or the deadline passes. */
static void wait_until(bool (*done)(void), const double *deadline) {
    while (!command.gone && !done()) {
        double left = *deadline - now(); /* a STOP can bring the end of the grace forward */
        wait_for_events(keeper.watched, WATCHED, command.more_to_reap ? 0 : left);
        for (int source = 0; source < WATCHED; source++) {
            if (keeper.watched[source].revents) {
                handle_event(source);
            }
        }
        reap();
        if (left <= 0) {
            return;
        }
    }
}

static const double FOR_EVER = INFINITY;

static bool never(void) {
    return false;
}

static bool is_dismissed(void) {
    return keeper.dismissed;
}

static bool is_stopping(void) {
    return command.stop_reason != NOT_STOPPED;
}

static bool is_stopping_or_has_exited(void) {
    return is_stopping() || command.status != NO_STATUS;
}

static bool is_stopping_or_dismissed(void) {
    return is_stopping() || keeper.dismissed;
}

/* The memory limit is on the whole tree, and a daemon may be what broke it. */
static bool daemons_must_end(void) {
    return keeper.dismissed || command.stop_reason == DISPOSED ||
           command.stop_reason == MEMORY_LIMIT;
}

static bool group_remains(struct tree *tree) {
    return command.status == NO_STATUS || !group_is_gone(tree, command.leader);
}

/* Ends only the command's own process group. False if the daemons must end as well. */
static bool stop_group(struct tree *tree) {
    if (daemons_must_end()) {
        return false;
    }
    if (group_remains(tree)) {
        terminate_tree(tree, command.leader);
    }
    while (group_remains(tree)) {
        double overdue = now() - command.grace_ends;
        if (daemons_must_end() || overdue > keeper.sweep_seconds) {
            return false;
        }
        if (overdue > 0) {
            kill_tree(tree, command.leader);
        }
        wait_until(never, &(double){now() + GROUP_POLL_SECONDS});
    }
    return !daemons_must_end();
}

static void add_measurements(struct reply_head *report) {
    report->status = command.status;
    report->duration = now() - command.started;
    report->cpu_time = command.cpu_time;
    report->max_rss = max_rss();
}

/*
 * Reports the command as over, and waits until its daemons end or are to be stopped. `report` and
 * `tree` then begin afresh, for the daemons. If there turn out to be none, it only fills `report`.
 */
static void stay_with_daemons(struct reply *report, struct tree *tree) {
    list_signalled(tree, command.leader, &report->listing);
    tree->signalled.count = 0;
    size_t leftovers = report->listing.count;
    list_alive(tree, DAEMON, MAX_DAEMONS_LISTED, &report->listing);
    if (reap()) {
        report->listing.count = leftovers;
        return;
    }
    close_writers(&keeper.output);
    report->head.type = KEPT;
    add_measurements(&report->head);
    tell_host(report, NULL);
    command.stop_reason = NOT_STOPPED;
    command.grace_ends = INFINITY;
    command.awaiting_drain = true;
    wait_until(is_stopping_or_dismissed, &FOR_EVER);
    command.awaiting_drain = false;
    report->head = (struct reply_head){.type = REPORT, .reason = command.stop_reason};
}

/* Takes a command through the steps that are listed at the top of this file. */
static void wait_until_gone(const struct request_head *request, struct reply *report) {
    wait_until(is_stopping_or_has_exited, &(double){now() + request->timeout});
    if (command.status == NO_STATUS) {
        report->head.reason = is_stopping() ? command.stop_reason : TIMEOUT;
    } else if (!command.gone) {
        wait_until(is_stopping, &(double){now() + request->linger});
        report->head.output_held = !command.gone && is_held_by_others(&keeper.output);
    }
    if (!command.gone) {
        struct tree tree = new_tree(NULL);
        shorten_grace(request->grace);
        if (request->value & KEEP_DAEMONS && stop_group(&tree)) {
            stay_with_daemons(report, &tree);
            shorten_grace(request->grace);
        }
        if (!command.gone) {
            terminate_tree(&tree, EVERY_GROUP);
            wait_until(never, &command.grace_ends);
        }
        if (!command.gone) {
            int child_signals = keeper.watched[CHILD_SIGNALS].fd;
            sweep_tree(&tree, reap, child_signals, keeper.sweep_seconds, &report->listing);
        }
        list_signalled(&tree, command.leader, &report->listing);
        free(tree.signalled.items);
    }
    add_measurements(&report->head);
}

static int given_or(const struct request *request, enum slot slot, int usual) {
    return request->fds[slot] >= 0 ? request->fds[slot] : usual;
}

static pid_t start(struct request *request, struct spawn_failure *failure) {
    static char *no_variables[] = {NULL};
    if (request->environment) {
        free(keeper.environment);
        keeper.environment = request->environment;
        request->environment = NULL;
    }
    keeper.output.readers[READERS - 1] = request->fds[MASTER_SLOT];
    keeper.output.terminal = request->fds[TERMINAL_SLOT];
    request->fds[MASTER_SLOT] = request->fds[TERMINAL_SLOT] = -1;
    int out = given_or(request, STDOUT_SLOT, keeper.output.writers[0]);
    int err = given_or(request, STDERR_SLOT, keeper.output.writers[1]);
    struct program program = {
        .argv = request->words + 1,
        .environment = keeper.environment ? keeper.environment : no_variables,
        .cwd = request->words[0],
        .cwd_fd = request->fds[CWD_SLOT],
        .stdio = {given_or(request, STDIN_SLOT, keeper.null), out,
                  request->head.value & MERGE_STDERR ? out : err},
        .terminal = keeper.output.terminal,
        .loopback_only = request->head.value & LOOPBACK_ONLY,
    };
    return spawn_program(&program, failure);
}

/* Runs one command and reports on it. Returns whether this keeper can take another. */
static bool run(struct request *request) {
    struct reply report = {.head = {.type = REPORT, .status = NO_STATUS}};
    struct spawn_failure failure;
    command = (struct command){.status = NO_STATUS, .started = now(), .grace_ends = INFINITY};
    command.leader = start(request, &failure);
    close_slots(request);
    /* Made now, while the command runs, rather than while the host waits. */
    keeper.has_next_output = open_output(&keeper.next_output);
    if (command.leader < 0) {
        command.gone = true;
        report.head.error = failure.error;
        report.head.failed_step = (uint8_t)failure.step;
        report.text = failure.path;
    } else {
        free_request(request); /* its strings can be large, and the command may run for long */
        if (request->head.value & REPORT_START) {
            tell_host(&(struct reply){.head = {.type = STARTED, .pid = command.leader}}, NULL);
        }
        wait_until_gone(&request->head, &report);
    }
    close_writers(&keeper.output);
    bool goes_on = command.gone && keeper.has_next_output && !keeper.dismissed;
    tell_host(&report, goes_on ? &keeper.next_output : NULL);
    free_request(request);
    /* Stay with any survivors. The warden would adopt them, and blame them on another command. */
    command.status = 0; /* there is no leader left to signal */
    wait_until(is_dismissed, &FOR_EVER);
    for (int i = 0; i < READERS; i++) {
        keeper.watched[DRAINED + i].fd = -1;
    }
    close_output(&keeper.output);
    keeper.output = keeper.next_output;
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
    int child_signals = become_subreaper("exec-keeper", host);
    const int sources[DRAINED] = {child_signals, host, host_pidfd, warden_pidfd};
    for (int i = 0; i < WATCHED; i++) {
        keeper.watched[i] = (struct pollfd){i < DRAINED ? sources[i] : -1, POLLIN, 0};
    }
    keeper.host = host;
    keeper.sweep_seconds = sweep_seconds;
    if ((keeper.null = open("/dev/null", O_RDONLY | O_CLOEXEC)) < 0) {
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
