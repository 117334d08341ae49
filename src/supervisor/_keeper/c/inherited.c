#include "inherited.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

/*
 * Returns our terminal, if the host's child had taken control of it or moved to its foreground. As
 * the leader of a session we give it up, so that the program's session can have it.
 */
static int take_terminal(bool leads_session) {
    int terminal = open("/dev/tty", O_RDWR | O_CLOEXEC | O_NONBLOCK);
    if (terminal >= 0 &&
        (leads_session ? ioctl(terminal, TIOCNOTTY) != 0 : tcgetpgrp(terminal) != getpid())) {
        close_once(&terminal);
    }
    return terminal;
}

void set_inherited_aside(struct inherited *inherited) {
    inherited->signal_mask = set_signal_mask(UINT64_MAX);
    /* While SIGCHLD is ignored, the kernel throws exit statuses away. */
    inherited->ignores_children = signal(SIGCHLD, SIG_DFL) == SIG_IGN;
    inherited->leads_group = getpgrp() == getpid();
    inherited->leads_session = inherited->leads_group && getsid(0) == getpid();
    inherited->terminal = inherited->leads_group ? take_terminal(inherited->leads_session) : -1;
    setitimer(ITIMER_REAL, &(struct itimerval){0}, &inherited->alarm);
    /* It is usually SIGKILL, and would end the warden just when there is work for it. */
    prctl(PR_SET_PDEATHSIG, 0UL, 0UL, 0UL, 0UL);
}

static bool take_the_lead(const struct inherited *inherited) {
    int terminal = inherited->terminal;
    if (inherited->leads_session) {
        return setsid() >= 0 && (terminal < 0 || ioctl(terminal, TIOCSCTTY, 0) == 0);
    }
    return setpgid(0, 0) == 0 && (terminal < 0 || tcsetpgrp(terminal, getpid()) == 0);
}

bool restore_inherited(const struct inherited *inherited) {
    *inherited->program_pid = getpid();
    if (inherited->leads_group && !take_the_lead(inherited)) {
        return false;
    }
    if (inherited->ignores_children) {
        signal(SIGCHLD, SIG_IGN);
    }
    if (timerisset(&inherited->alarm.it_value)) {
        setitimer(ITIMER_REAL, &inherited->alarm, NULL);
    }
    set_signal_mask(inherited->signal_mask);
    return true;
}
