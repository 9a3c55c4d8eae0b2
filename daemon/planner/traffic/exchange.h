/* Gathers the traffic of one op, and then emits it in as few launches as bounded scratch allows.
 *
 * Strided parts are packed and unpacked in pieces, every move advancing a little in each launch,
 * so all links stay busy and scratch memory does not grow with the tensor. */
#ifndef DAEMON_PLANNER_TRAFFIC_EXCHANGE_H
#define DAEMON_PLANNER_TRAFFIC_EXCHANGE_H

#include "daemon/planner/traffic/channel.h"

struct move;

struct move_list {
    struct move *first, *last;
};

/* Says how terms become a value. All zeros leave a single term as it is. */
struct combining {
    enum reduction reduction;
    /* Unless this is NO_ROUNDING, the terms are f32 or of this 16-bit type, and so is the target.
     * They are reduced in f32, and the result is rounded to this type. */
    enum dtype rounding;
};

/* An empty exchange has only its builder set. */
struct exchange {
    struct builder *builder;
    struct move_list moves;
    struct move_list relays; /* these run after the moves, and pass on what they deliver */
};

/* Moves the source to the target. They have one type and shape, on any ranks of the channel. */
void exchange_move(struct exchange *exchange, struct channel *channel, const struct part *target,
                   const struct part *source);
/* Adds a move that waits for the others, because its source is their target. */
void exchange_relay(struct exchange *exchange, struct channel *channel, const struct part *target,
                    const struct part *source);
/* Reduces the sources, in their order, into the target. The array must outlive the exchange. */
void exchange_combine(struct exchange *exchange, struct channel *channel, const struct part *target,
                      const struct part *sources, int count, struct combining combining);
/* Whether exchange_collective() can do a reduction as precisely as exchange_combine(). */
bool reduces_natively(enum dtype dtype, struct combining combining);
/* Adds a native collective. Each member of the channel has a dense source and target, or NULL where
 * it has none. A reduction that is to be rounded runs in f32, which takes scratch memory for a
 * whole target. */
void exchange_collective(struct exchange *exchange, struct channel *channel,
                         enum transfer_kind kind, int root, struct combining combining,
                         const struct part **targets, const struct part **sources);

/* Broadcasts what the other moves deliver to the root's target, once they have arrived. */
void exchange_relay_to_all(struct exchange *exchange, struct channel *channel, int root,
                           const struct part **targets);

/* Emits everything, and leaves the exchange empty. */
void exchange_run(struct exchange *exchange);

#endif
