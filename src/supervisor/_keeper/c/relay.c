#include "relay.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "children.h"
#include "protocol.h"

/* From this number on the kernel queues each signal. Below it, repeats merge while one is pending.
 */
#define FIRST_QUEUED_SIGNAL 32

/* By number, the signals that we have had and that the host has yet to pass on. */
static struct {
    pid_t sender;
    unsigned count;
} seen[SIGNAL_COUNT + 1];

static int stopped_by;      /* the signal that has stopped the program, or 0 */
static int for_host;        /* the signal that the host is yet to be sent, or 0 */
static bool just_continued; /* a SIGCONT to the group came during this turn of the loop */

void note_signals(int signals) {
    struct signalfd_siginfo signal;
    for (int i = 0; i < REAP_BATCH && read(signals, &signal, sizeof signal) > 0; i++) {
        uint32_t number = signal.ssi_signo;
        pid_t sender = (pid_t)signal.ssi_pid;
        bool adds_up = number >= FIRST_QUEUED_SIGNAL && seen[number].sender == sender;
        seen[number].count = adds_up ? seen[number].count + 1 : 1;
        seen[number].sender = sender;
        just_continued |= number == SIGCONT;
    }
}

static void note_stop_or_continue(void) {
    siginfo_t change = {0};
    if (children.status == NO_STATUS) {
        waitid(P_PID, (id_t)children.leader, &change, WSTOPPED | WCONTINUED | WNOHANG);
    }
    if (change.si_code == CLD_STOPPED) {
        for_host = stopped_by = change.si_status;
    } else if (stopped_by && (change.si_code == CLD_CONTINUED || children.status != NO_STATUS)) {
        for_host = SIGCONT;
        stopped_by = 0;
    }
}

void relay_signal(int number, pid_t sender) {
    if (number > SIGNAL_COUNT) {
        return;
    }
    note_stop_or_continue(); /* a SIGCONT to the group may have ended the stop in this turn */
    bool went_to_group = seen[number].count > 0 && seen[number].sender == sender;
    seen[number].count -= went_to_group;
    if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU) {
        /* A SIGCONT discards pending stop signals, so we may never have read our copy. */
        went_to_group |= just_continued;
        if (stopped_by) {
            for_host = stopped_by; /* the one that we sent may have merged with this */
        }
    } else if (number == SIGCONT && stopped_by) {
        /* An earlier one to the group may have merged with ours in the host, so `seen` is stale. */
        went_to_group = false;
    }
    if (!went_to_group || getpgid(children.leader) != getpgrp()) {
        kill(children.leader, number);
    }
}

void mirror_stops(int host_pidfd) {
    note_stop_or_continue();
    if (for_host) {
        signal_pidfd(host_pidfd, for_host);
    }
    for_host = 0;
    just_continued = false;
}
