/* Compares the daemon's state with the ledger and the agents. The daemon's catalog must be the
 * ledger's, and a tensor that it calls ready must be on the agents with the ledger's contents. */
#ifndef TESTS_SIMULATION_CHECKS_AUDIT_H
#define TESTS_SIMULATION_CHECKS_AUDIT_H

#include "daemon/cluster/catalog/name_table.h"
#include "daemon/cluster/jobs/runs.h"
#include "tests/simulation/model/order.h"

/* What a name stood for when its contents were last compared. */
struct audit {
    uint64_t value, generation;
    const struct contents *contents;
};

const struct resident *audit_find(const struct cluster *cluster, int name);
/* Returns the id of the job that has the request's token, or 0. */
uint64_t audit_job_of(const struct ticket *ticket);
const char *audit_state(const struct resident *value);
/* Runs after each event, and compares the contents of only those tensors that have changed. */
void audit_changes(void);
void audit_catalog(void);
/* Requires that no job which could go on is waiting for some event to wake the queue. */
void audit_queue(void);
/* Requires that a drain has left no tensor on its node. */
void audit_drained(const char *node);
/* These three hold only once all faults and all jobs have ended. */
void audit_losses(void);
void audit_memory(void);
void audit_emptiness(void);

#endif
