/* The ranks that a communicator would join. Communicators cost memory, so a channel becomes part of
 * the plan only when something moves through it. Channels live in the builder's arena. */
#ifndef DAEMON_PLANNER_TRAFFIC_CHANNEL_H
#define DAEMON_PLANNER_TRAFFIC_CHANNEL_H

#include "daemon/planner/steps/emit.h"

struct channel {
    struct rank_list members;
    bool mixes_back_ends;
    int index;      /* its position among the plan's communicators */
    int *member_of; /* for each rank, its position among the members */
};

struct channel *channel_of(struct builder *builder, struct rank_list members);
/* Gives a channel that reaches the members of both groups. */
struct channel *channel_between(struct builder *builder, const struct group *a,
                                const struct group *b);
/* Sets `index` and `member_of`, the first time that it is called. */
void channel_open(struct builder *builder, struct channel *channel);

#endif
