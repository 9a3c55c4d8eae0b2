/* A piece is one member's share of a split op. The op's `compute` sees only parts on one rank, and
 * knows nothing of placements. */
#ifndef DAEMON_PLANNER_PLACEMENT_PIECE_H
#define DAEMON_PLANNER_PLACEMENT_PIECE_H

#include "daemon/planner/placement/split.h"

struct piece {
    struct builder *builder;
    const struct node *node;
    const struct split *split;
    const struct share *share;
    struct part operands[MAX_OPERANDS]; /* the box of each that the share needs */
    const struct placed *result;
    int member;
};

/* Adds the placed node that computes a split, whose operands are where its shares need them. */
struct placed *split_compute(struct placer *placer, const struct split *split);
/* Places the node by its factors alone. This is the `place` of an op that has none. */
bool place_by_factors(struct placer *placer, const struct node *node);

/* Gives a new dense part for the piece's result. */
struct part piece_allocate(const struct piece *piece);
/* Gives a part for the piece's result, which may have any strides. */
struct part piece_target(const struct piece *piece);
/* Gives an operand with the dims of the result. Those that the operand lacks have the stride 0. */
struct part piece_aligned(const struct piece *piece, int operand);
/* This is the `compute` of an op that only views its operand in that way. */
struct part compute_view(const struct piece *piece);

#endif
