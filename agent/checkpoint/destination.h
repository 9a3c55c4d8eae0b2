/* The path that a checkpoint is saved to: what may be replaced there, and the atomic swap. */
#ifndef AGENT_CHECKPOINT_DESTINATION_H
#define AGENT_CHECKPOINT_DESTINATION_H

#include "proto/arena.h"
#include "proto/error.h"

struct destination {
    const char *path;
    const char *name; /* in the parent */
    int parent;       /* the caller's descriptor */
    bool one_file;
};

/* Refuses a link, a file for a folder or the reverse, and a folder with anything but weights in it.
 * `occupied` tells whether it is a folder that is not empty. */
bool destination_check(struct arena *arena, const struct destination *destination, bool *occupied,
                       struct error *error);

/* Tries, in the empty folder `scratch`, whether the file system can swap two folders. */
bool destination_check_swap(const struct destination *destination, int scratch,
                            struct error *error);

/* Checks again, and puts `name` of `folder` in its place, with the permissions of what it replaces.
 * A folder that was occupied is left as `name`. The caller syncs the parent. */
bool destination_replace(struct arena *arena, const struct destination *destination, int folder,
                         const char *name, struct error *error);

#endif
