/* Moves the bytes of large values between the agents and the client's memory or files. */
#ifndef CLIENT_LIBRARY_TRANSFER_H
#define CLIENT_LIBRARY_TRANSFER_H

#include "client/library/client.h"
#include "client/library/sink.h"
#include "client/library/source.h"

/* One value, and the client's end of it: a source, a sink, or else the whole tensor in memory. */
struct cargo {
    const Wire__Value *value;
    void *data;
    const struct source *source;
    struct sink *sink;
    int64_t offset; /* in the sink */
    bool widen;     /* the value is bf16, and the sink takes f32 */
};

enum direction {
    TRANSFER_DOWN,
    TRANSFER_UP,
};

/* Whether this succeeds or not, nothing reads or writes the cargo once it has returned. A sink that
 * is written in place gets the cargo in the order given. */
bool transfer_run(tshard_job *job, enum direction direction, const struct cargo *cargo,
                  size_t count, int64_t deadline, struct error *error);

#endif
