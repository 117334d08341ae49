#ifndef KEEPER_H
#define KEEPER_H

/* Runs the commands of the socket `host`, until the host or the warden leaves. */
void serve_as_keeper(int host, int host_pidfd, int warden_pidfd, double sweep_seconds);

#endif
