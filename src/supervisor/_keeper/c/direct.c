/*
 * A *direct* keeper and its warden, which serve one command and then exit.
 *
 * A pool's keepers were forked long before their commands, so they cannot pass on all that a child
 * of the host would inherit: its terminal, session, priority, descriptors and much else. For
 * `supervisor.subprocess`, the host therefore starts this program just as it would have started the
 * command. That process becomes the warden and forks the keeper, which starts the command.
 *
 * The warden leaves the host's session, so that no signal to the host's group or terminal can kill
 * it. The keeper stays in the host's group. The kernel's rules for job control depend on the group
 * and session of a process's parent, so they then apply as if the host were the parent.
 */
#include "direct.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "children.h"
#include "command.h"
#include "tree.h"

#define LEAVE_SECONDS 0.05

struct host {
    int socket, pidfd;
    pid_t pid;
    double sweep_seconds;
};

/* Until it has left, one signal to the group could kill both of us, so nothing may be started. */
static void wait_for_warden_to_leave(int has_left, int warden_pidfd) {
    struct pollfd watched = {has_left, POLLIN, 0};
    wait_for_events(&watched, 1, LEAVE_SECONDS);
    while (!watched.revents) {
        /* A stop of the group can catch it as it leaves. The group's SIGCONT then misses it. */
        signal_pidfd(warden_pidfd, SIGCONT);
        wait_for_events(&watched, 1, LEAVE_SECONDS);
    }
}

static void keep(struct host host, int warden_pidfd, const struct inherited *inherited) {
    struct request request;
    struct reply report;
    int child_signals = become_subreaper("exec-keeper", host.socket);
    set_up_keeper(child_signals, host.socket, host.pidfd, warden_pidfd, host.sweep_seconds);
    keeper.is_direct = true;
    if (getppid() == 0) { /* our pids would name other processes for the host */
        errno = ENOTSUP;
        fail_to_start(host.socket, "staying in the host's pid namespace");
    }
    if (receive_request(host.socket, &request) != RECEIVED || request.head.type != RUN) {
        errno = EPROTO;
        fail_to_start(host.socket, "reading the request");
    }
    struct program program = {
        .name = request.words[0],
        .argv = request.words + 1,
        .environment = request.environment ? request.environment : environ,
        .flags = request.head.flags,
        .sandbox = request.sandbox,
        .network = {request.fds[MAILBOX_READER_SLOT], request.fds[MAILBOX_WRITER_SLOT]},
        .inherited = inherited,
    };
    if (start_command(&request.head, &program, &report)) {
        if (getpgrp() != getpgid(host.pid)) {
            setpgid(0, 0); /* the host chose a group for the program, and may kill that group */
        }
        /* Our copies of its streams would keep its pipes from ending. */
        close_all_but((int[]){host.socket, host.pidfd, warden_pidfd, child_signals}, 4);
        report_start(-1);
        wait_until_gone(&report);
    }
    tell_host(&report, NULL);
    free_request(&request);
    wait_until_released();
}

static bool was_lost(pid_t keeper_pid) {
    int status = 0;
    while (waitpid(keeper_pid, &status, WUNTRACED) > 0 && WIFSTOPPED(status)) {
        kill(keeper_pid, SIGCONT); /* a stopped keeper would not see the host die */
    }
    return status != 0;
}

/* Kills all that a dead keeper has left, and reports in its place. */
static void sweep(struct host host, int child_signals, pid_t program_pid) {
    children = (struct children){.leader = program_pid, .status = NO_STATUS};
    struct reply report = {.head = {.type = REPORT, .reason = KEEPER_LOST, .pid = program_pid}};
    struct tree tree = new_tree(&children.held);
    sweep_tree(&tree, reap, child_signals, host.sweep_seconds, &report.listing);
    list_signalled(&tree, program_pid, &report.listing);
    report.head.status = children.status;
    send_reply(host.socket, &report);
    free(report.listing.items);
    free(tree.signalled.items);
}

/* If /proc is that of another pid namespace, its pids would name the wrong processes. */
static bool is_proc_ours(void) {
    char name[16] = "";
    return readlink("/proc/self", name, sizeof name - 1) > 0 && strtol(name, NULL, 10) == getpid();
}

static struct host find_host(int socket, double sweep_seconds) {
    struct ucred peer;
    if (fcntl(socket, F_SETFD, FD_CLOEXEC) != 0 ||
        getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0) {
        fputs("This program is started by the Python package `supervisor`.\n", stderr);
        exit(1);
    }
    struct host host = {socket, open_pidfd(peer.pid), peer.pid, sweep_seconds};
    if (host.pidfd < 0) {
        fail_to_start(socket, "pidfd_open");
    }
    return host;
}

int run_direct(int socket, double sweep_seconds) {
    struct inherited inherited;
    set_inherited_aside(&inherited);
    struct host host = find_host(socket, sweep_seconds);
    if (!is_proc_ours()) {
        errno = ENOTSUP;
        fail_to_start(socket, "finding a /proc of this pid namespace");
    }
    int child_signals = become_subreaper("exec-warden", socket);
    int own_pidfd = open_pidfd(getpid());
    if (own_pidfd < 0) {
        fail_to_start(socket, "pidfd_open");
    }
    void *shared =
        mmap(NULL, sizeof(pid_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) {
        fail_to_start(socket, "mmap");
    }
    inherited.program_pid = shared;
    int has_left[2]; /* this pipe ends once we have left the host's group and closed its streams */
    if (pipe2(has_left, O_CLOEXEC) != 0) {
        fail_to_start(socket, "pipe2");
    }
    pid_t keeper_pid = fork();
    if (keeper_pid < 0) {
        fail_to_start(socket, "fork");
    }
    if (keeper_pid == 0) {
        close(has_left[1]);
        wait_for_warden_to_leave(has_left[0], own_pidfd);
        close(has_left[0]);
        keep(host, own_pidfd, &inherited);
        return 0;
    }
    setsid(); /* which fails only if we lead a group, and so are outside the host's already */
    close_all_but((int[]){socket, child_signals}, 2);
    if (chdir("/") != 0) {
        die("chdir");
    }
    if (was_lost(keeper_pid)) {
        sweep(host, child_signals, *inherited.program_pid);
    }
    return 0;
}
