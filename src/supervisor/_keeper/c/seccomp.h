/* Refuses the system calls that reach out of a sandbox past its namespaces and Landlock. */
#ifndef SECCOMP_H
#define SECCOMP_H

#include <stdbool.h>

/* It needs no_new_privs. On a processor whose calls it does not know, it fails with ENOSYS. */
bool filter_system_calls(void);

#endif
