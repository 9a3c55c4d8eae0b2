/* Finds, among all of a value's files, the spans that hold what its shards lack.
 *
 * A search is a job's memory of what the agents have said about files. search_find() answers from
 * that memory, or notes the questions that it depends on. The job puts those to the agents as
 * phases, and then asks again. Each value is judged by its own spans alone, and may get them from
 * several files. */
#ifndef DAEMON_CLUSTER_REPAIR_SEARCH_H
#define DAEMON_CLUSTER_REPAIR_SEARCH_H

#include "daemon/cluster/repair/file_facts.h"
#include "daemon/planner/checkpoint/rebuild.h"

/* Zeroed, it knows nothing and trusts nothing. */
struct search {
    struct facts facts;
    /* A known file that exists is assumed to be unchanged. The run that reads it still verifies. */
    bool trusts;
};

enum finding {
    FINDING_FOUND,
    FINDING_PENDING, /* it has noted questions */
    FINDING_NONE,
};

/* Looks for the shards of the members that are `lacking`, on behalf of the transplant's group. If
 * it finds them, it sets the transplant's readings, whose paths last as long as the search. If no
 * file has them, `trouble` says why. The rest is in the event's arena. */
enum finding search_find(struct cluster *cluster, struct search *search,
                         const struct resident *value, const bool *lacking,
                         struct transplant *transplant, const char **trouble);

#endif
