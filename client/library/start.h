/* What every call that starts a job does, once it has said what the work is. */
#ifndef CLIENT_LIBRARY_START_H
#define CLIENT_LIBRARY_START_H

#include "client/library/transfer.h"

/* An input that does not ride in the request, and where its bytes are. */
struct upload {
    const Wire__Input *input;
    const void *data;
    const struct source *source;
};

struct work {
    struct arena arena; /* for the request */
    Wire__Start *start;
    struct upload *uploads;
    size_t upload_count;
    struct error error;
};

void work_begin(struct work *work, Wire__Start__WorkCase kind);
/* Ends the public call, and frees the work. Unless it is `valid`, its error is the result. */
tshard_status work_start(struct work *work, bool valid, tshard_client *client,
                         const tshard_job_options *options, tshard_job **job);

#endif
