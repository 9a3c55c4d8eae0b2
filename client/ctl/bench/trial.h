/* What `tshardctl bench` can time, and one measurement of it. */
#ifndef CLIENT_CTL_BENCH_TRIAL_H
#define CLIENT_CTL_BENCH_TRIAL_H

#include "client/ctl/common/command.h"
#include "proto/tensor/dtype.h"

/* Which part of a collective's result a member ends up with. */
enum share {
    SHARE_ALL,
    SHARE_ROOT, /* all on member 0, and none on the others */
    SHARE_ROW,
    SHARE_COLUMNS,
};

/* What nccl-tests multiplies a rate by, so that it can be compared with a link's. */
enum bus_factor {
    BUS_ONE,
    BUS_OTHERS,       /* (P - 1) / P */
    BUS_OTHERS_TWICE, /* 2 (P - 1) / P */
};

/* A collective's source is a matrix with a row for each member, unless it is a `single_row`. */
struct workload {
    const char *name;
    const char *keywords; /* of the op */
    enum share share;
    enum bus_factor bus_factor;
    bool reduces;
    bool counts_chunks; /* its count is one member's part of the size */
    bool from_root, single_row;
    bool multiplies; /* it is no collective, and its count is the side of a square */
};

/* Ends with a NULL name. */
extern const struct workload workloads[];

struct trial {
    const struct workload *workload;
    tshard_job_options options;
    int64_t members;
    int64_t warmups, iterations;
    tshard_dtype dtype;
    enum reduction reduction;
    int64_t count, bytes;
    /* Measured. */
    double seconds; /* of one iteration */
    int64_t wrong;
};

/* Sets the count and the bytes to the most that `size` holds, which may be nothing. */
void trial_fit(struct trial *trial, int64_t size);
bool trial_run(struct context *context, struct trial *trial);

#endif
