/* What becomes of a job's results: they go to files, or are printed. */
#ifndef CLIENT_CTL_COMMON_OUTPUTS_H
#define CLIENT_CTL_COMMON_OUTPUTS_H

#include "client/ctl/common/command.h"

/* Reads the paths of --out, where "-" is standard output. It checks that each could be written, so
 * that a job never stores something and then has nowhere to put its results. */
bool outputs_check(struct context *context, struct words *paths);
/* Checks that there are no paths, one for each result, or one .safetensors file for all. */
bool outputs_fit(struct context *context, struct words paths, size_t result_count);
/* Writes the results of a job that is done to the paths, or prints them if there are none. */
bool results_deliver(struct context *context, tshard_job *job, struct words paths);
/* Waits for a job, and reads its first result into memory that the caller frees. It sets `*bytes`,
 * or returns NULL on failure. */
void *result_fetch(struct context *context, tshard_job *job, int64_t *bytes);

/* Waits for a job that stores, saves or deletes, and says how much: "saved 1 tensor (1.0 MiB)". */
bool job_conclude(struct context *context, tshard_job *job, const char *verb);

#endif
