/* The one way in which data changes place: intersect the boxes that members have with those they
 * want. Where the pattern is one of NCCL's collectives that is used, else sends and receives.
 *
 * These only add to an exchange. What they return holds its values after exchange_run(). */
#ifndef DAEMON_PLANNER_TRAFFIC_RESHARD_H
#define DAEMON_PLANNER_TRAFFIC_RESHARD_H

#include "daemon/planner/traffic/placed.h"

enum {
    ALL_TERMS = -1
};

/* Whether values of this type can be partial in this way. */
bool reduction_check(enum dtype dtype, enum reduction reduction, struct error *error);

/* The same value in the group and placement of `layout`. A member that already has what it needs
 * gets a view of it. Unless the placement is partial, its boxes need not tile the tensor. */
struct tensor *reshard(struct exchange *exchange, const struct tensor *source,
                       const struct layout *layout);
/* reshard(), and run it. */
struct tensor *reshard_now(struct builder *builder, const struct tensor *source,
                           const struct layout *layout);

/* Fills `target` with a box of the source: with one of its terms, or with their reduction. */
void fetch_box(struct exchange *exchange, struct channel *channel, const struct tensor *source,
               const struct box *box, int term, const struct part *target);

/* Fills a dense part with the term that changes nothing. */
void emit_identity(struct builder *builder, const struct part *target, enum reduction reduction);

/* How many terms every cell has; 0 if they differ. */
int uniform_terms(const struct placement *placement);

#endif
