/* Describes the cluster's state in the messages that clients ask for, in the event's arena. */
#ifndef DAEMON_CLUSTER_REPORT_REPORT_H
#define DAEMON_CLUSTER_REPORT_REPORT_H

#include "daemon/cluster/membership/groups.h"

Wire__Status *report_status(struct cluster *cluster);
Wire__Group *report_group(struct cluster *cluster, const struct group_entry *entry);
/* Returns NULL if a name is missing. */
Wire__Tensors *report_tensors(struct cluster *cluster, struct peer *peer,
                              const Wire__TensorQuery *query, struct error *error);
Wire__Jobs *report_jobs(struct cluster *cluster);

#endif
