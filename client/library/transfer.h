/* Bulk bytes between the client's memory or files and the agents. */
#ifndef CLIENT_LIBRARY_TRANSFER_H
#define CLIENT_LIBRARY_TRANSFER_H

#include "client/library/job.h"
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

/* Whether they succeed or not, nothing reads or writes the cargo once these have returned. A sink
 * that is written in place gets the cargo in the order given. */
bool transfer_upload(tshard_job *job, const struct cargo *cargo, size_t count, int64_t deadline,
                     struct error *error);
bool transfer_download(tshard_job *job, const struct cargo *cargo, size_t count, int64_t deadline,
                       struct error *error);

#endif
