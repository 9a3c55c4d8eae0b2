/* Rewrites one rank's steps so that fewer of them move fewer bytes. Results stay the same, and
 * collectives, checks and file accesses stay as they are and in their order.
 *
 * Ranks are rewritten each by itself, and replicas of a value may be fused in different ways. They
 * stay alike only because no rewrite changes a bit of what is computed, but for the tiling of
 * products, which leaves those with replicas alone. */
#ifndef DAEMON_PLANNER_FUSION_OPTIMIZE_H
#define DAEMON_PLANNER_FUSION_OPTIMIZE_H

#include "daemon/planner/steps/builder.h"

/* The new steps live in `scratch`. */
void steps_optimize(struct arena *scratch, struct builder *builder, uint32_t number);

/* The rest is for the passes. */

/* Of a buffer. Positions are those of steps, and -1 if there is none. */
struct usage {
    int readers, writers; /* counting each part */
    int first_write, last_write, last_use;
};

struct optimizer {
    struct arena *arena;
    struct builder *builder;
    struct rank_builder *rank;
    bool is_gpu;
    struct usage *usages;
};

static inline const Wire__Buffer *buffer_of(const struct optimizer *optimizer,
                                            const struct part *part)
{
    return optimizer->rank->buffers[part->buffer].message;
}

/* The buffer whose memory the part will have. */
static inline uint32_t final_buffer(const struct optimizer *optimizer, const struct part *part)
{
    uint32_t successor = optimizer->rank->buffers[part->buffer].successor;
    return successor ? successor - 1 : part->buffer;
}

/* Nothing but the steps that read it needs it to exist. */
bool part_is_private(const struct optimizer *optimizer, const struct part *part);
/* The target is all of its buffer, in order, and nothing else writes there. */
bool target_is_whole(const struct optimizer *optimizer, const struct part *target);
/* None of its sources is written from then on, so it could as well run later. */
bool step_may_wait(const struct optimizer *optimizer, int position);
/* Of the temporaries that the step would keep alive if it ran at `later`. */
int64_t step_prolonged_bytes(const struct optimizer *optimizer, const struct step *step, int later);

/* inline.c: computes values where they are read, so that they are never stored. */
void steps_inline(struct optimizer *optimizer);
/* merge.c: joins neighbouring formulas over the same elements into one with several targets. */
void steps_merge(struct optimizer *optimizer);
/* place.c: has results made where they would be copied to. */
void steps_place_results(struct optimizer *optimizer);
/* tiles.c: moves a large product next to the one formula that reads it. */
void steps_pair_products(struct optimizer *optimizer);
bool steps_are_paired(const struct optimizer *optimizer, const struct step *product,
                      const struct step *reader);
/* donate.c: has outputs overwrite donated values, in steps that it defers until the commit. */
void steps_take_donations(struct optimizer *optimizer);
/* reuse.c: has results overwrite what is no longer needed. */
void steps_reuse_buffers(struct optimizer *optimizer);
/* Whether the step can write that target over a buffer that it may be reading. */
bool step_may_overwrite(const struct optimizer *optimizer, const struct step *step, int target,
                        uint32_t buffer);
/* tiles.c: has each such pair take turns on a few rows at a time. */
void steps_tile_products(struct optimizer *optimizer);

#endif
