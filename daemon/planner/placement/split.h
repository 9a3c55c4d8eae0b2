/* Decides which member computes which part of an op: the placement rule that elementwise ops and
 * products share.
 *
 * The candidates are to work where one operand already is, where all of them meet, or where the
 * result is to go. The one that moves the fewest bytes wins, and an operand or result far larger
 * than the rest never moves if it can stay.
 */
#ifndef DAEMON_PLANNER_PLACEMENT_SPLIT_H
#define DAEMON_PLANNER_PLACEMENT_SPLIT_H

#include "daemon/planner/traffic/reshard.h"

enum {
    AXIS_BROADCAST = -1,
    AXIS_SUMMED = MAX_DIMS,
    MAX_SPLIT_OPERANDS = 4,
};

struct split_operand {
    const struct tensor *tensor;
    int axis[MAX_DIMS]; /* for each of its dims: a dim of the result, or one of the above */
};

/* A box of the result, and the range of the summed dim that goes into it. */
struct work {
    struct box box;
    int64_t start, length;
};

struct split {
    struct builder *builder;
    struct layout result; /* split_choose() sets the placement */
    int64_t depth;        /* the extent of the summed dim; 1 if there is none */
    struct split_operand operands[MAX_SPLIT_OPERANDS];
    int count;
    const struct tensor *model; /* if any: the result will be moved to its boxes */
    struct work *work; /* for each member; it may be less than the member's shard of the result */
};

/* Lines the first `dims` dims of a tensor up with those of the result that end before `end`. */
struct split_operand split_broadcast(const struct tensor *tensor, int dims,
                                     const struct shape *result, int end);
bool work_is_idle(const struct work *work);
void split_choose(struct split *split);
/* The part of an operand that each member's work needs. */
const struct tensor *split_fetch(const struct split *split, struct exchange *exchange,
                                 const struct split_operand *operand);
/* A member's part of a fetched operand, with the dims of its work. Those that the operand lacks
 * have the stride 0. */
struct part split_part(const struct split *split, const struct split_operand *operand,
                       const struct tensor *fetched, int member, int64_t *summed_stride);

#endif
