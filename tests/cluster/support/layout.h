/* The placement rules, modelled without the planner: a placement's text, and what each member
 * should hold under it. */
#ifndef TESTS_CLUSTER_SUPPORT_LAYOUT_H
#define TESTS_CLUSTER_SUPPORT_LAYOUT_H

#include "tests/cluster/support/array.h"

enum {
    MOST_RANKS = 8
};

struct group {
    const char *name;
    int size;
    int64_t ranks[MOST_RANKS];
    struct shape mesh; /* no dims if the group is flat */
};

struct layout {
    const char *text;
    struct box boxes[MOST_RANKS];
    enum reduction reduction;
    int contributions;            /* 1 unless it is partial */
    int contribution[MOST_RANKS]; /* which of them each member holds */
};

struct layout layout_replicate(const struct group *group, struct shape shape);
struct layout layout_on(const struct group *group, struct shape shape, int member);
struct layout layout_shard(const struct group *group, struct shape shape, int dim);
struct layout layout_partial(const struct group *group, struct shape shape,
                             enum reduction reduction);
/* Of every kind. It is partial if and only if there is a reduction. */
struct layout layout_random(const struct group *group, struct shape shape,
                            enum reduction reduction);

/* The elements that ranks hold under `target` and did not under `source`. Neither is partial. */
int64_t layout_elements_gained(const struct group *source_group, const struct layout *source,
                               const struct group *target_group, const struct layout *target);

#endif
