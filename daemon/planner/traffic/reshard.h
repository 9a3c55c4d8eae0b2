/* The one way in which data changes place: intersect the boxes that members have with those that
 * they want. Where the pattern is one of NCCL's collectives that is used, else sends and receives.
 *
 * What is added to an exchange arrives at exchange_run(). */
#ifndef DAEMON_PLANNER_TRAFFIC_RESHARD_H
#define DAEMON_PLANNER_TRAFFIC_RESHARD_H

#include "daemon/planner/traffic/exchange.h"
#include "daemon/planner/traffic/placed.h"

enum {
    ALL_TERMS = -1
};

/* Makes the tensor that has the source's value in another group or placement. Unless the placement
 * is partial, its boxes need not tile the tensor. If nothing has to move, the two share parts. */
struct placed *reshard_target(struct planner *planner, const struct placed *source,
                              const struct layout *layout);
/* Gives such a tensor its parts. A member that already has what it needs gets a view of that. */
void reshard_into(struct exchange *exchange, const struct placed *target,
                  const struct placed *source);
/* Does both in an exchange of its own and runs that, for a plan that has no graph. */
struct placed *reshard_now(struct builder *builder, const struct placed *source,
                           const struct layout *layout);

/* Fills `target` with a box of the source: with one of its terms, or with their reduction. */
void fetch_box(struct exchange *exchange, struct channel *channel, const struct placed *source,
               const struct box *box, int term, const struct part *target);
/* Copies the source into the target, from `start` on along one dim. A partial target gets the
 * terms. */
void fetch_into(struct exchange *exchange, const struct placed *target, int dim, int64_t start,
                const struct placed *source);

#endif
