/*
 * Builds a sandbox's view of the files, in a new mount namespace. Everything is read-only and has
 * no devices, except for a /dev of its own and for what the host's list of mounts says.
 *
 * The host has resolved each path, so no link is followed here. One that has been put in the way
 * since then is an error.
 */
#ifndef MOUNTS_H
#define MOUNTS_H

#include <stdbool.h>

#include "protocol.h"

struct view {
    int dev;                 /* the root of its /dev */
    int mounts[MAX_MOUNTS];  /* the root of each mount, in the host's order */
    const char *failed_path; /* if the failure was about one */
};

bool build_view(const struct sandbox *sandbox, struct view *view);

#endif
