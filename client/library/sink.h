/* An output that libtshard writes. A wait for a pipe keeps to a deadline, and can be interrupted.
 */
#ifndef CLIENT_LIBRARY_SINK_H
#define CLIENT_LIBRARY_SINK_H

#include "client/library/client.h"
#include "proto/process/output.h"

struct sink {
    tshard_client *client; /* for waiting on a pipe */
    int64_t deadline;
    const char *path;
    struct output output;
};

/* `path` and the arena must outlive the sink. There is nothing to close after a failure. */
bool sink_open(struct sink *sink, tshard_client *client, struct arena *arena, const char *path,
               int64_t deadline, struct error *error);
bool sink_write(struct sink *sink, const void *data, int64_t size, int64_t offset,
                struct error *error);
/* Keeps the file if it is `complete`, and gives whether it did. */
bool sink_close(struct sink *sink, bool complete, struct error *error);

#endif
