/* Writes the cluster core's records on a thread of libuv's pool, so the loop never waits for the
 * disk. One write is under way at a time. */
#ifndef DAEMON_SERVER_WRITER_H
#define DAEMON_SERVER_WRITER_H

#include <uv.h>

#include "daemon/server/store.h"

struct writer {
    uv_loop_t *loop;
    struct store *store;
    /* Is called on the loop. `error` is NULL if the records are durable. It may start the next
     * write. */
    void (*done)(uv_loop_t *loop, const struct error *error);
    bool busy;

    uv_work_t request;
    const struct record *records;
    size_t count;
    bool written;
    struct error error;
};

/* The records must stay as they are until `done`. */
void writer_start(struct writer *writer, const struct record *records, size_t count);

#endif
