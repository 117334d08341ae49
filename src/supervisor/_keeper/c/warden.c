/*
 * The warden forks keepers, and kills whatever a dead keeper leaves behind. This file has `main`,
 * but start reading at `command.h`. The *host* is the process that asked for the commands.
 *
 * The warden exists for two reasons. First, a keeper can be killed, even by its own command, and
 * the command's processes then need another parent that will end them. The host cannot be that
 * parent, because a library must not make its host adopt orphans. Second, forking this small
 * process is much cheaper than starting a program for every keeper, and much safer than forking a
 * host that has threads.
 *
 * The warden is a subreaper, as each keeper is, and it starts nothing but keepers. So any other
 * child that it has is a *stray*, left by a keeper that died. When a keeper exits with any status
 * but 0, the warden kills all strays, and only then tells the host. So by the time that a caller
 * hears of a lost keeper, the command's processes are gone.
 *
 * The warden and its keepers block every signal that can be blocked, and each has its own session.
 * A Ctrl-C or a SIGTERM that ends the host therefore leaves them alive to clean up. The warden
 * exits when the host has left and the last keeper has exited.
 */
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "direct.h"
#include "keeper.h"
#include "lease.h"
#include "protocol.h"
#include "system.h"
#include "tree.h"

struct replies {
    struct reply *items;
    size_t count;
};

static struct {
    int host;
    int host_pidfd; /* a forked copy of the host may hold the socket open, so we watch this too */
    int own_pidfd;
    int child_signals;
    double sweep_seconds;
    bool serving;
    bool more_to_reap;
    struct pids keepers;
    struct tree strays;
    struct replies exits;  /* held back until the strays are gone */
    struct replies outbox; /* the warden never blocks on the host, which must not stall a sweep */
} warden;

static void close_attached(struct reply *reply) {
    if (reply->fd_count) {
        close(reply->fds[0]);
        close(reply->fds[1]);
    }
}

static struct reply fork_failure(const char *call) {
    return (struct reply){.head = {.type = FORK_FAILED, .error = (uint16_t)errno}, .text = call};
}

static _Noreturn void become_keeper(int host) {
    close(warden.host);
    close(warden.child_signals);
    for (size_t i = 0; i < warden.outbox.count; i++) {
        close_attached(&warden.outbox.items[i]);
    }
    serve_as_keeper(host, warden.host_pidfd, warden.own_pidfd, warden.sweep_seconds);
    exit(0);
}

static struct reply fork_keeper(void) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        return fork_failure("socketpair");
    }
    pid_t pid = fork();
    if (pid == 0) {
        close(ends[0]);
        become_keeper(ends[1]);
    }
    int pidfd = pid > 0 ? open_pidfd(pid) : -1;
    struct reply reply = {
        .head = {.type = FORKED, .pid = pid}, .fds = {ends[0], pidfd}, .fd_count = 2};
    if (pidfd < 0) {
        reply = fork_failure(pid < 0 ? "fork" : "pidfd_open");
        close(ends[0]); /* which tells a keeper to leave */
    }
    if (pid > 0) {
        APPEND(&warden.keepers, pid);
    }
    close(ends[1]);
    return reply;
}

static void take_request(void) {
    struct request request;
    enum received received = receive_request(warden.host, &request);
    if (received == RECEIVED) {
        free_request(&request);
        struct reply reply = fork_keeper();
        APPEND(&warden.outbox, reply);
    }
    warden.serving = received != HUNG_UP;
}

/* `keeper` is an index into `warden.keepers`. */
static void note_status(size_t keeper, int status) {
    pid_t pid = warden.keepers.items[keeper];
    if (WIFSTOPPED(status)) {
        kill(pid, SIGCONT); /* a stopped keeper cannot enforce a timeout */
        return;
    }
    warden.keepers.items[keeper] = warden.keepers.items[--warden.keepers.count];
    struct reply reply = {.head = {.type = EXITED, .pid = pid, .status = status}};
    APPEND(&warden.exits, reply);
}

static void reap_batch(void) {
    warden.more_to_reap = false;
    for (int i = 0; i < REAP_BATCH; i++) {
        int status;
        pid_t pid = waitpid(-1, &status, WNOHANG | WUNTRACED);
        if (pid <= 0) {
            return;
        }
        for (size_t keeper = 0; keeper < warden.keepers.count; keeper++) {
            if (warden.keepers.items[keeper] == pid) {
                note_status(keeper, status);
                break;
            }
        }
    }
    warden.more_to_reap = true;
}

static bool reap_strays(void) {
    reap_batch();
    /* This is exact: a live stray is our child, or has an ancestor that is, if only a zombie. */
    return !tree_has_children(&warden.strays);
}

static size_t count_deaths(void) {
    size_t deaths = 0;
    for (size_t i = 0; i < warden.exits.count; i++) {
        deaths += warden.exits.items[i].head.status != 0;
    }
    return deaths;
}

/* Reaps the children that have ended, and kills the strays if a keeper has died. */
static void reap_and_sweep(void) {
    struct listing found = {0};
    discard_pending(warden.child_signals);
    reap_batch();
    if (count_deaths() > 0) {
        warden.strays = new_tree(&warden.keepers);
        sweep_tree(&warden.strays, reap_strays, warden.child_signals, warden.sweep_seconds, &found);
        if (count_deaths() == 1) { /* the strays of keepers that died together look alike */
            list_signalled(&warden.strays, 0, &found);
        }
        free(warden.strays.signalled.items);
    }
    /* The strays are gone, so the host may now end the commands of these keepers. */
    for (size_t i = 0; i < warden.exits.count; i++) {
        struct reply reply = warden.exits.items[i];
        for (size_t j = 0; reply.head.status != 0 && j < found.count; j++) {
            APPEND(&reply.listing, found.items[j]);
        }
        APPEND(&warden.outbox, reply);
    }
    warden.exits.count = 0;
    free(found.items);
}

static void flush(void) {
    struct replies *outbox = &warden.outbox;
    size_t sent = 0;
    while (sent < outbox->count) {
        struct reply *reply = &outbox->items[sent];
        int error = send_reply(warden.host, reply);
        if (error == EAGAIN && warden.serving) {
            break;
        }
        close_attached(reply);
        free(reply->listing.items);
        if (reply->fd_count && error && error != EAGAIN && error != EPIPE && error != ECONNRESET) {
            errno = error; /* too many descriptors are in flight, say */
            *reply = fork_failure("sendmsg");
        } else {
            sent++;
        }
    }
    for (size_t i = sent; i < outbox->count; i++) {
        outbox->items[i - sent] = outbox->items[i];
    }
    outbox->count -= sent;
}

static void serve(void) {
    warden.serving = true;
    while (warden.serving || warden.keepers.count > 0) {
        struct pollfd watched[] = {
            {warden.child_signals, POLLIN, 0},
            {warden.host_pidfd, POLLIN, 0},
            {warden.host, warden.outbox.count > 0 ? POLLIN | POLLOUT : POLLIN, 0},
        };
        wait_for_events(watched, warden.serving ? 3 : 1, warden.more_to_reap ? 0 : INFINITY);
        if (warden.more_to_reap || watched[0].revents) {
            reap_and_sweep();
        }
        if (watched[1].revents) {
            warden.serving = false;
        } else if (watched[2].revents) {
            take_request();
        }
        flush();
    }
}

/* Stdin is the host's socket, stdout is /dev/null, and the host shows stderr if we fail. */
static int serve_as_warden(void) {
    block_signals();
    /* The host may have descriptors that are not close-on-exec, and no command must get them. */
    if (!close_all_but((int[]){STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}, 3)) {
        fail_to_start(STDIN_FILENO, "opening /proc/self/fd");
    }
    int host = warden.host = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (host < 0 || dup2(STDOUT_FILENO, STDIN_FILENO) < 0) {
        fail_to_start(STDIN_FILENO, "dup");
    }
    struct request hello;
    if (receive_request(host, &hello) != RECEIVED) {
        fputs("This program is started by the Python package `supervisor`.\n", stderr);
        return 1;
    }
    if (hello.head.type != HELLO || hello.head.value != PROTOCOL_VERSION) {
        fputs("it is from another release of `supervisor`, so restart this process\n", stderr);
        return 1;
    }
    warden.host_pidfd = hello.fds[HOST_PIDFD_SLOT];
    warden.sweep_seconds = hello.head.grace;
    if (hello.fds[LEASE_SLOT] >= 0 && !map_lease(hello.fds[LEASE_SLOT])) {
        fail_to_start(host, "mapping the lease");
    }
    if (setsid() < 0) {
        fail_to_start(host, "setsid");
    }
    warden.child_signals = become_subreaper("exec-warden", host);
    if ((warden.own_pidfd = open_pidfd(getpid())) < 0) {
        fail_to_start(host, "pidfd_open");
    }
    if (chdir("/") != 0) {
        fail_to_start(host, "chdir");
    }
    fcntl(host, F_SETFL, O_NONBLOCK);
    serve();
    return 0;
}

/* A direct warden gets the milliseconds of a sweep, its socket, and perhaps its own file. */
int main(int count, char **arguments) {
    if (count < 3) {
        return serve_as_warden();
    }
    if (count > 3) {
        close((int)strtol(arguments[3], NULL, 10));
    }
    double sweep_seconds = (double)strtol(arguments[1], NULL, 10) / 1000;
    return run_direct((int)strtol(arguments[2], NULL, 10), sweep_seconds);
}
