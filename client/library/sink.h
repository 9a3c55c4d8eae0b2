/* A file or a pipe that results go to. A wait for a pipe has a deadline, and can be interrupted. */
#ifndef CLIENT_LIBRARY_SINK_H
#define CLIENT_LIBRARY_SINK_H

#include "client/library/sleeper.h"
#include "proto/process/output.h"

struct sink {
    struct sleeper *sleeper; /* for waiting on a pipe */
    int64_t deadline;
    const char *path;
    struct output output;
};

/* `path` and the arena must outlive the sink. There is nothing to close after a failure. */
bool sink_open(struct sink *sink, struct sleeper *sleeper, struct arena *arena, const char *path,
               int64_t deadline, struct error *error);
bool sink_write(struct sink *sink, const void *data, int64_t size, int64_t offset,
                struct error *error);
/* Keeps the file if it is `complete`, and returns whether it did. */
bool sink_close(struct sink *sink, bool complete, struct error *error);

#endif
