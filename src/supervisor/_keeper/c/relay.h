/*
 * Lets a host stand in for its program, for `supervisor exec --foreground`.
 *
 * The host passes on each signal that it gets. But it shares its process group with the program, so
 * the program has already had any signal that was sent to the group, such as Ctrl-C. Nothing in a
 * signal says how it was addressed. The keeper is in that group too, however, so it drops a signal
 * that it has had itself from the same sender.
 *
 * In the other direction, the keeper sends the host the signal that stopped the program, and
 * SIGCONT when the program goes on. So a shell sees its job stop when the program does, and only
 * then.
 */
#ifndef RELAY_H
#define RELAY_H

#include "system.h"

/* Reads the pending signals from our signalfd, and remembers who sent them. */
void note_signals(int signals);
void relay_signal(int number, pid_t sender);
/* Call it at the end of each turn of the loop. */
void mirror_stops(int host_pidfd);

#endif
