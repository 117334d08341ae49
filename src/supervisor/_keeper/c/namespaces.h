/* Gives a program namespaces of its own. A keeper is reused, so it enters none of them itself. */
#ifndef NAMESPACES_H
#define NAMESPACES_H

#include <stdbool.h>

/* `unshare`, for any user. Until it calls `execve`, the caller has every right over them. */
bool enter_namespaces(int kinds);

/* Enters a new network namespace, with only `lo` up. */
bool enter_own_network(void);

/*
 * A shared network is kept alive by a descriptor that lies in a pair of sockets, the "mailbox". The
 * host only holds that pair, and so needs no process for the network and does not wait for one.
 * Everybody peeks at the first message, so all agree even if several keepers have each made one.
 */
struct mailbox {
    int reader, writer;
};

/* For the keeper. It does nothing if the mailbox has a network already. */
bool make_shared_network(struct mailbox mailbox);
bool enter_shared_network(struct mailbox mailbox);

#endif
