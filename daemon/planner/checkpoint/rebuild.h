/* Plans that put resident values back together, or take them to other ranks. */
#ifndef DAEMON_PLANNER_CHECKPOINT_REBUILD_H
#define DAEMON_PLANNER_CHECKPOINT_REBUILD_H

#include "daemon/planner/plan/plan.h"

enum {
    NO_RANK = -1
};

/* A range of a tensor, and the span of a file that has it. */
struct reading {
    const char *path;
    int64_t offset, bytes; /* of the span, which is read whole and may reach beyond the range */
    uint64_t checksum;
    uint32_t reader;       /* a rank */
    int64_t tensor_offset; /* where the whole tensor begins in the file */
    enum dtype dtype;      /* in the file */
    int64_t start, end;    /* positions in the tensor */
};

/* One value, which becomes the plan's output of the same position. */
struct transplant {
    const char *name;          /* in SCOPE_JOB */
    const struct group *group; /* of the output */
    /* For each member of the value, a rank that can give its shard, or NO_RANK. If the group
     * changes size and this is NULL, the output is only placed, and gets no shards. */
    const int *holders;
    /* What is to be made and no holder has. Each span is verified as it is read. */
    const struct reading *readings;
    size_t reading_count;
    struct rank_list ranks; /* the holders, the readers and the members that get a shard */

    /* If the group keeps its size, the placement stays and only these members get a shard. */
    const bool *wanted;
    /* Otherwise all do, in this placement if it suits the group. */
    const char *placement;
    /* The value is partial, and all of it is read from files. It gets other contributions. */
    bool is_anew;
};

struct plan *plan_transplants(const struct world *world, const struct transplant *values,
                              size_t count, struct error *error);

/* The first member whose shard is the same as this one's and has a holder, or -1. */
int replica_among(const struct placement *placement, const int *holders, int member);

#endif
