/* Sets the state up from its records. Every rank starts out down, and which shards still exist is
 * settled as each agent registers and says what it holds. */
#ifndef DAEMON_CLUSTER_RECORDS_RESTORE_H
#define DAEMON_CLUSTER_RECORDS_RESTORE_H

#include "daemon/cluster/core/core.h"

/* The records are in order of key. False if they make no sense. */
bool records_restore(struct cluster *cluster, const struct record *records, size_t count,
                     struct error *error);

#endif
