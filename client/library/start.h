/* What all the calls that start a job share. Each begins a launch, fills in its part of the
 * request, and finishes the launch, which sends the request and the job's large inputs. */
#ifndef CLIENT_LIBRARY_START_H
#define CLIENT_LIBRARY_START_H

#include "client/library/transfer.h"

/* An input that is too large for the request. Its bytes are in `data` or in `source`. */
struct upload {
    const Wire__Input *input;
    const void *data;
    const struct source *source;
};

struct launch {
    struct arena arena; /* holds the request */
    Wire__Start *start;
    struct upload *uploads;
    size_t upload_count;
    struct error error;
};

void launch_begin(struct launch *launch, Wire__Start__KindCase kind);
/* Ends the public call and frees the launch. Unless that is `valid`, its error is the result. */
tshard_status launch_finish(struct launch *launch, bool valid, tshard_client *client,
                            const tshard_job_options *options, tshard_job **job);

#endif
