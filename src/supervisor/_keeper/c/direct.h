#ifndef DIRECT_H
#define DIRECT_H

/* Runs the one command that waits on the socket, and returns the exit code of this process. */
int run_direct(int socket, double sweep_seconds);

#endif
