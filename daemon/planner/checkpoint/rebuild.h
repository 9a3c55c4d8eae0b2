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
    int64_t offset, bytes; /* these give the span, which is read whole and may exceed the range */
    uint64_t checksum;
    uint32_t reader;       /* the rank that reads the span */
    int64_t tensor_offset; /* where the whole tensor begins in the file */
    enum dtype dtype;      /* the tensor's type in the file */
    int64_t start, end;    /* the range, as positions in the tensor */
};

/* A value to rebuild or move. It becomes the plan's output of the same position. */
struct transplant {
    const char *name;          /* its name in SCOPE_JOB */
    const struct group *group; /* the group of the output */
    /* For each member of the value, a rank that can give its shard, or NO_RANK. If the group
     * changes size and this is NULL, the output is only placed, and gets no shards. */
    const int *holders;
    /* These ranges are read from files, as no holder has them. Each span is verified. */
    const struct reading *readings;
    size_t reading_count;
    struct rank_list ranks; /* the holders, the readers and the members that get a shard */

    /* If the group keeps its size, the placement stays and only these members get a shard. */
    const bool *wanted;
    /* Otherwise all members get a shard, in this placement if it suits the group. */
    const char *placement;
    /* The value is partial and is read from files entirely, so it gets new terms. */
    bool is_anew;
};

struct plan *plan_transplants(const struct world *world, const struct transplant *values,
                              size_t count, struct error *error);

/* Gives a member that has a holder and the same shard as this one, or else -1. */
int replica_among(const struct placement *placement, const int *holders, int member);

#endif
