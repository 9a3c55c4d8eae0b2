/* Turns what has changed into records, and acts on the end of their write.
 *
 * A run that changes the catalog, and a change to a group, are written at once and answered
 * afterwards. Ranks and the job history wait for such a write, or for a second to pass.
 *
 * Each job that a failed write may have saved has to be deleted again some day. So after a failure
 * the writes only delete, until one succeeds. Changes that are waiting fail if such a write fails,
 * and are written next if it succeeds. */
#ifndef DAEMON_CLUSTER_RECORDS_WRITING_H
#define DAEMON_CLUSTER_RECORDS_WRITING_H

#include "daemon/cluster/core/core.h"

/* Starts a write, if one is due and none is under way. */
void records_write(struct cluster *cluster);
/* Commits what the write held and answers its clients. `error` is NULL if the write is durable. */
void records_written(struct cluster *cluster, const struct error *error);

#endif
