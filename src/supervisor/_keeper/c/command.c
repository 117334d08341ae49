#include "command.h"

#include <errno.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "children.h"
#include "lease.h"
#include "relay.h"
#include "tree.h"

#define GROUP_POLL_SECONDS 0.01
/*
 * A host may use the pid of a program that it has not waited for, as in `getpgid(pid)`. But it may
 * also wait for that pid to disappear, as psutil does. So the zombie is held for only this long.
 */
#define HOLD_SECONDS 0.5

struct keeper keeper;

static struct command {
    struct request_head request;
    pid_t group;         /* the one in which the program started */
    bool awaiting_drain; /* KEPT was sent, and the host has not answered it */
    bool is_released;    /* once it has our report, the host has no use for the program's pid */
    uint8_t stop_reason;
    double started, grace_ends; /* by `now` */
} command;

void set_up_keeper(int child_signals, int host, int host_pidfd, int warden_pidfd,
                   double sweep_seconds) {
    const int sources[DRAINED] = {child_signals, host, host_pidfd, warden_pidfd};
    for (int i = 0; i < WATCHED; i++) {
        keeper.watched[i] = (struct pollfd){i < DRAINED ? sources[i] : -1, POLLIN, 0};
    }
    keeper.host = host;
    keeper.host_pidfd = host_pidfd;
    keeper.sweep_seconds = sweep_seconds;
    keeper.output = NO_OUTPUT;
}

void tell_host(struct reply *reply, const struct output *output) {
    if (output) {
        reply->fd_count = 2;
        reply->fds[0] = output->readers[0];
        reply->fds[1] = output->readers[1];
    }
    if (keeper.is_direct) {
        reply->head.keeper_pid = getpid();
        reply->head.warden_pid = getppid();
    }
    errno = send_reply(keeper.host, reply);
    if (errno == EPIPE || errno == ECONNRESET) {
        keeper.dismissed |= !keeper.is_direct;
    } else if (errno) {
        die("sendmsg");
    }
    if (keeper.is_direct && reply->head.type != STARTED) {
        signal_pidfd(keeper.host_pidfd, SIGCHLD); /* as the end of a child of its own would */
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

/* The host of a direct keeper made the pipes itself, so it attaches those that are still open. */
static void take_readers(struct request *request) {
    for (int stream = 0; stream < 2; stream++) {
        int *attached = &request->fds[STDOUT_SLOT + stream];
        if (keeper.output.readers[stream] < 0) {
            keeper.output.readers[stream] = *attached;
            *attached = -1;
        }
    }
}

static void send_signal(const struct request_head *request) {
    /* The leader is unreaped, so its pid still names it, and any group that it leads. */
    if (command.request.flags & FOREGROUND) {
        note_signals(keeper.watched[CHILD_SIGNALS].fd);
        relay_signal(request->value, request->sender);
    } else {
        killpg(children.leader, request->value);
    }
}

static void handle_request(struct request *request) {
    const struct request_head *head = &request->head;
    if (head->type == DRAIN) {
        command.awaiting_drain = false;
        command.is_released = true;
        take_readers(request);
        drain();
    } else if (head->type == SIGNAL && children.status == NO_STATUS) {
        send_signal(head);
    } else if (head->type == STOP && !command.awaiting_drain) {
        /* Until the DRAIN, a STOP was meant for the command, which is over. */
        ask_to_stop(head->value);
        shorten_grace(head->grace);
    }
}

static void handle_event(int source) {
    struct pollfd *watched = &keeper.watched[source];
    struct request request;
    if (source == CHILD_SIGNALS && command.request.flags & FOREGROUND) {
        note_signals(watched->fd);
    } else if (source == CHILD_SIGNALS) {
        /* Put off until now, so that the host wakes once for the end of file and the report. */
        let_pipes_end(&keeper.output);
        discard_pending(watched->fd);
    } else if (source >= DRAINED) {
        if (!discard_pending(watched->fd)) {
            watched->fd = -1;
        }
    } else if (source == HOST && receive_request(keeper.host, &request) == RECEIVED) {
        handle_request(&request);
        free_request(&request);
    } else if (source == HOST && keeper.is_direct) { /* the host may have called `exec` */
        watched->fd = -1;
        command.is_released = true;
    } else { /* the host has hung up or died, or the warden has died */
        watched->fd = -1;
        keeper.dismissed = true;
        ask_to_stop(source == WARDEN_PIDFD ? WARDEN_LOST : DISPOSED);
        if (source != WARDEN_PIDFD) {
            drain();
        }
    }
}

static void enforce_lease(void) {
    if (!check_lease()) {
        ask_to_stop(DISPOSED);
        shorten_grace(lease_grace_ends() - now());
    }
}

static void handle_events(double seconds) {
    wait_for_events(keeper.watched, WATCHED, limit_to_lease(seconds));
    enforce_lease();
    for (int source = 0; source < WATCHED; source++) {
        if (keeper.watched[source].revents) {
            handle_event(source);
        }
    }
}

/* Handles events until no child is left, `done` holds, or the deadline passes. */
static void wait_until(bool (*done)(void), const double *deadline) {
    while (!children.gone && !done()) {
        double left = *deadline - now(); /* a STOP can bring the end of the grace forward */
        handle_events(children.more_to_reap ? 0 : left);
        reap();
        if (command.request.flags & FOREGROUND) {
            mirror_stops(keeper.host_pidfd);
        }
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
    return is_stopping() || children.status != NO_STATUS;
}

static bool is_stopping_or_dismissed(void) {
    return is_stopping() || keeper.dismissed;
}

/* The memory limit is on the whole tree, and a daemon may be what broke it. */
static bool daemons_must_end(void) {
    return keeper.dismissed || lease_has_expired() || command.stop_reason == DISPOSED ||
           command.stop_reason == MEMORY_LIMIT;
}

static bool group_remains(struct tree *tree) {
    if (children.status == NO_STATUS) {
        return true;
    }
    /* A pid is used again only once no process has it as its group. */
    bool was_reaped = command.group == children.leader && !children.holds_leader;
    return !(was_reaped && exists(children.leader)) && !group_is_gone(tree, command.group);
}

/* Ends only the command's own process group. False if the daemons must end as well. */
static bool stop_group(struct tree *tree) {
    if (daemons_must_end()) {
        return false;
    }
    if (group_remains(tree)) {
        terminate_tree(tree, command.request.value, command.group);
    }
    while (group_remains(tree)) {
        double overdue = now() - command.grace_ends;
        if (daemons_must_end() || overdue > keeper.sweep_seconds) {
            return false;
        }
        if (overdue > 0) {
            kill_tree(tree, command.group);
        }
        wait_until(never, &(double){now() + GROUP_POLL_SECONDS});
    }
    return !daemons_must_end();
}

static void add_measurements(struct reply_head *report) {
    report->status = children.status;
    report->duration = now() - command.started;
    report->cpu_time = children.cpu_time;
    report->max_rss = max_rss();
}

/*
 * Reports the command as over, and waits until its daemons end or are to be stopped. `report` and
 * `tree` then begin afresh, for the daemons. If there turn out to be none, it only fills `report`.
 */
static void stay_with_daemons(struct reply *report, struct tree *tree) {
    list_signalled(tree, children.leader, &report->listing);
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
    wait_until_released();
    wait_until(is_stopping_or_dismissed, &FOR_EVER);
    command.awaiting_drain = false;
    report->head = (struct reply_head){.type = REPORT, .reason = command.stop_reason};
}

void wait_until_gone(struct reply *report) {
    const struct request_head *request = &command.request;
    wait_until(is_stopping_or_has_exited, &(double){now() + request->timeout});
    report->head.facts = let_next_stage_end(&keeper.output, !children.gone) ? READER_LEFT : 0;
    if (children.status == NO_STATUS) {
        report->head.reason = is_stopping() ? command.stop_reason : TIMEOUT;
    } else if (!children.gone) {
        wait_until(is_stopping, &(double){now() + request->linger});
        if (!children.gone && is_held_by_others(&keeper.output)) {
            report->head.facts |= OUTPUT_HELD;
        }
    }
    if (!children.gone) {
        struct tree tree = new_tree(&children.held);
        shorten_grace(request->grace);
        if (request->flags & KEEP_DAEMONS && stop_group(&tree)) {
            stay_with_daemons(report, &tree);
            shorten_grace(request->grace);
        }
        if (!children.gone) {
            terminate_tree(&tree, request->value, EVERY_GROUP);
            wait_until(never, &command.grace_ends);
        }
        if (!children.gone) {
            int child_signals = keeper.watched[CHILD_SIGNALS].fd;
            sweep_tree(&tree, reap, child_signals, keeper.sweep_seconds, &report->listing);
        }
        list_signalled(&tree, children.leader, &report->listing);
        free(tree.signalled.items);
    }
    add_measurements(&report->head);
}

bool start_command(const struct request_head *request, const struct program *program,
                   struct reply *report) {
    struct spawn_failure failure;
    *report = (struct reply){.head = {.type = REPORT, .status = NO_STATUS}};
    command = (struct command){.request = *request, .started = now(), .grace_ends = INFINITY};
    children = (struct children){.status = NO_STATUS};
    children.leader = spawn_program(program, &failure);
    if (children.leader < 0) {
        children.gone = true;
        report->head.error = (uint16_t)failure.error;
        report->head.failed_step = (uint8_t)failure.step;
        report->text = failure.path;
        return false;
    }
    children.holds_leader = keeper.is_direct;
    bool is_in_our_group = program->inherited && !program->inherited->leads_group;
    command.group = is_in_our_group ? getpgrp() : children.leader;
    return true;
}

void report_start(int pipe) {
    struct reply_head head = {.type = STARTED, .pid = children.leader};
    tell_host(&(struct reply){.head = head, .fds = {pipe}, .fd_count = pipe >= 0}, NULL);
}

void stay_with_survivors(void) {
    children.status = 0; /* there is no leader left to signal */
    wait_until(is_dismissed, &FOR_EVER);
}

void wait_until_released(void) {
    double deadline = now() + HOLD_SECONDS;
    while (children.holds_leader && !command.is_released && !keeper.dismissed && now() < deadline) {
        handle_events(deadline - now());
    }
    release_leader();
}
