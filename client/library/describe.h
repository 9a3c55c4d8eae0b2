/* Turns the daemon's messages into the descriptions of tshard.h.
 *
 * A description is made in `arena` and points into its message, which must live there too. The
 * functions that take an error check their message, and return NULL if it is malformed. */
#ifndef CLIENT_LIBRARY_DESCRIBE_H
#define CLIENT_LIBRARY_DESCRIBE_H

#include "proto/wire/wire.h"
#include "tshard.h"

const tshard_job_info *describe_job(struct arena *arena, const Wire__Job *job, struct error *error);
/* Describes a job that failed without any account of it from the daemon. */
const tshard_job_info *describe_refusal(struct arena *arena, uint64_t id,
                                        const struct error *cause);
const tshard_job_list *describe_jobs(struct arena *arena, Wire__Job *const *jobs, size_t count,
                                     struct error *error);
const tshard_tensor_list *describe_tensors(struct arena *arena, const Wire__Tensors *tensors,
                                           struct error *error);
const tshard_group_info *describe_group(struct arena *arena, const Wire__Group *group);
const tshard_cluster_info *describe_cluster(struct arena *arena, const Wire__Status *status,
                                            struct error *error);

#endif
