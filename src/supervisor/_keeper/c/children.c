#include "children.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "protocol.h"
#include "tree.h"

/* The kernel's counts of resident pages are approximate. */
#define RSS_SLACK_KIB 1024

struct children children;

/* Collects one child if it has ended, or any child for -1. Returns what `wait4` does. */
static pid_t collect(pid_t which) {
    int status;
    struct rusage usage;
    pid_t pid = wait4(which, &status, WNOHANG, &usage);
    if (pid <= 0) {
        return pid;
    }
    if (WIFSTOPPED(status)) {
        return pid; /* a child that has made us its tracer, and has not ended */
    }
    if (pid == children.leader && children.status == NO_STATUS) {
        children.status = status;
    }
    children.cpu_time += (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
                         (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
    if (usage.ru_maxrss > children.max_rss_kib) {
        children.max_rss_kib = usage.ru_maxrss;
    }
    return pid;
}

/* A wait for any child would now find the leader every time, so the others are named in turn. */
static bool reap_behind_leader(void) {
    /* A zombie cannot stop, so the kernel does not count it as a child that this could wait for. */
    siginfo_t unused;
    if (waitid(P_ALL, 0, &unused, WSTOPPED | WNOHANG | WNOWAIT) != 0 && errno == ECHILD) {
        return children.gone = true;
    }
    children.held = (struct pids){&children.leader, 1};
    struct tree tree = new_tree(&children.held);
    struct pids others = children_now(&tree);
    for (size_t i = 0; i < others.count; i++) {
        collect(others.items[i]);
    }
    free(others.items);
    return false;
}

/* The pid of a child that has ended, which stays unreaped. It notes the status of the leader. */
static pid_t peek(void) {
    siginfo_t end = {0};
    waitid(P_ALL, 0, &end, WEXITED | WNOHANG | WNOWAIT);
    if (end.si_pid == children.leader && end.si_code != CLD_TRAPPED) {
        children.status = end.si_code == CLD_EXITED ? end.si_status << 8 : end.si_status;
    }
    return end.si_pid;
}

bool reap(void) {
    children.more_to_reap = false;
    children.held.count = 0;
    for (int i = 0; i < REAP_BATCH; i++) {
        pid_t pid = children.holds_leader ? peek() : -1;
        if (children.holds_leader && children.status != NO_STATUS) {
            return reap_behind_leader();
        }
        if (pid == 0 || (pid = collect(pid)) <= 0) {
            return children.gone = pid < 0 && errno == ECHILD;
        }
    }
    children.more_to_reap = true;
    return false;
}

void release_leader(void) {
    children.holds_leader = false;
    do {
        reap();
    } while (children.more_to_reap);
}

/* A child's peak memory starts at its parent's, so a figure at or below ours says nothing. */
int64_t max_rss(void) {
    static long floor_kib;
    struct rusage own;
    if (children.max_rss_kib > floor_kib && getrusage(RUSAGE_SELF, &own) == 0) {
        floor_kib = own.ru_maxrss + RSS_SLACK_KIB; /* our own peak can only have risen */
    }
    return children.max_rss_kib > floor_kib ? (int64_t)children.max_rss_kib * 1024 : 0;
}
