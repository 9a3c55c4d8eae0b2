/* What becomes of a job's results: they go to files, or are printed. */
#ifndef CLIENT_CTL_COMMON_OUTPUTS_H
#define CLIENT_CTL_COMMON_OUTPUTS_H

#include "client/ctl/common/command.h"

/* The paths of --out, with "-" as standard output. Checks that each could be written now, so that
 * a job never stores something and then has nowhere to put its results. */
bool outputs_check(struct context *context, struct words *paths);
/* True if there are no paths, one for each result, or one .safetensors file for all. */
bool outputs_fit(struct context *context, struct words paths, size_t result_count);
/* For a job that is done. With no paths, prints the results. */
bool results_deliver(struct context *context, tshard_job *job, struct words paths);
/* A job's result in memory of its own, which the caller frees; NULL on failure. */
void *result_read(struct context *context, tshard_job *job, size_t index);

/* Waits for a job that stores, saves or deletes, and says how much: "loaded 3 tensors (1.0 MiB)".
 * `started` is what the call that made the job gave. Frees the job. */
bool job_conclude(struct context *context, tshard_status started, tshard_job *job,
                  const char *verb);

#endif
