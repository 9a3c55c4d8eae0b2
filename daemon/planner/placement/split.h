/* The placement rule of every op that declares its factors: which member computes which share.
 *
 * The candidates are to work where one operand already is, where several of them meet, or where the
 * result is to go. The one that costs least wins. An op with one operand works where that is. */
#ifndef DAEMON_PLANNER_PLACEMENT_SPLIT_H
#define DAEMON_PLANNER_PLACEMENT_SPLIT_H

#include "daemon/planner/graph/factors.h"
#include "daemon/planner/placement/placer.h"

/* A box of the result, and the box of the reduced factors that goes into it. */
struct share {
    struct box box, range;
};

struct split {
    struct factors factors;
    const struct placed *operands[MAX_OPERANDS]; /* NULL where an argument is no tensor */
    struct layout result;                        /* choosing the shares sets its placement */
    enum reduction reduction;
    unsigned unweighed;         /* a bit for each operand that has no say in the choice */
    const struct placed *guide; /* if there is one, the result will be moved to its boxes */
    struct share *shares; /* for each member; a share may be less than its shard of the result */
    bool overlaps; /* the shares' boxes overlap, so each member holds a term of the whole result */
};

/* Starts a split of MAX_OPERANDS operands, with these factors. It lives in the planner's arena. */
struct split *split_create(struct placer *placer, const char *factors,
                           const struct placed *const *operands, const struct layout *result);
/* Starts the split of the node that is being placed. */
struct split *split_of_node(struct placer *placer);

/* Has the choice reckon with the result's move to that tensor, which may be NULL. */
void split_guide(struct placer *placer, struct split *split, const struct tensor *tensor);

/* Each of these three chooses the shares. The first weighs the candidates. */
void split_choose(struct placer *placer, struct split *split);
/* The second leaves the only operand where it is, and partial too if `terms` allows that. */
void split_stay(struct placer *placer, struct split *split, enum terms terms);
/* The third has each member compute its box of the layout, which is not partial. */
void split_follow(struct placer *placer, struct split *split, const struct layout *layout);
/* These are the two halves of split_choose(), for an op that changes the shares in between. */
void split_weigh(struct placer *placer, struct split *split);
void split_settle(struct placer *placer, struct split *split);
/* Replaces each operand with the boxes of it that the shares need. */
void split_fetch(struct placer *placer, struct split *split);

/* Whether members can do all of the op with only the shards that they hold. */
bool split_is_local(struct placer *placer, const struct split *split);
bool share_is_idle(const struct share *share);

#endif
