/* What `tshardctl bench` can time, and one measurement of it. */
#ifndef CLIENT_CTL_BENCH_TRIAL_H
#define CLIENT_CTL_BENCH_TRIAL_H

#include "client/ctl/bench/sample.h"
#include "client/ctl/common/command.h"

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
struct benchmark {
    const char *name;
    const char *keywords; /* what follows the first argument of the op */
    enum share share;
    enum bus_factor bus_factor;
    bool reduces;
    bool counts_chunks; /* its count is one member's part of the size */
    bool from_root, single_row;
    bool multiplies; /* it is no collective, and its count is the side of a square */
};

/* The list ends with a NULL name. */
extern const struct benchmark benchmarks[];

struct trial {
    struct context *context;
    const struct benchmark *benchmark;
    tshard_job_options options;
    int64_t members;
    int64_t warmups, iterations;
    tshard_dtype dtype;
    enum reduction reduction;
    int64_t count, bytes;
    /* trial_run() holds these while it runs. */
    struct arena arena;
    struct sample samples[2];
    /* It measures these. */
    double seconds; /* of one iteration */
    int64_t wrong;
};

/* Sets the count and the bytes to the most that `size` holds, which may be nothing. */
void trial_fit(struct trial *trial, int64_t size);
bool trial_run(struct trial *trial);

#endif
