/* A file that is written for a user. It takes its name only when it is complete and on the disk, so
 * neither a failure nor a power cut spoils an existing file. A pipe or a device has no such choice,
 * and is written in place. These calls set errno when they fail. */
#ifndef PROTO_PROCESS_OUTPUT_H
#define PROTO_PROCESS_OUTPUT_H

#include <stdbool.h>

#include "proto/base/arena.h"

struct output {
    const char *target;    /* with its links followed; NULL if it has no name to sync */
    const char *temporary; /* NULL if it is written in place, which must be done in order */
    bool is_pipe;          /* set even if opening fails */
    int descriptor;
};

/* `flags` is 0 or O_NONBLOCK, for what is written in place. `path` and the arena must outlive the
 * output. There is nothing to close after a failure. */
bool output_open(struct output *output, struct arena *arena, const char *path, int flags);
/* Keeps the file if it is `complete`, and gives whether it did. */
bool output_close(struct output *output, bool complete);

/* Unlike fsync(), this succeeds on what cannot be synced: a pipe, a terminal and some folders. */
bool sync_if_possible(int descriptor);
/* Makes the name of a new file or folder outlast a power cut. `descriptor` is any open file on the
 * same file system. */
bool output_sync_name(int descriptor, const char *path);

#endif
