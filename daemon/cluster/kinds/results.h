/* Turns a run that has succeeded into its job's record and results. */
#ifndef DAEMON_CLUSTER_KINDS_RESULTS_H
#define DAEMON_CLUSTER_KINDS_RESULTS_H

#include "daemon/cluster/jobs/runs.h"

/* Puts the run's costs and results in the job's record and outcome. It has the form of a kind's
 * `complete`, and cannot fail. */
bool record_run(struct cluster *cluster, struct job *job, const struct run *run,
                struct error *error);
/* A value with no pieces yet, for a client. */
Wire__Value *value_message(struct arena *arena, const char *name, enum dtype dtype,
                           const struct shape *shape);
/* A box of a value, for a client. If the value is NULL, the piece's bytes are to ride inline. */
Wire__Piece *piece_on_agent(struct cluster *cluster, struct arena *arena,
                            const struct resident *value, uint32_t rank, const struct box *box);

#endif
