#include "daemon/planner/placement/piece.h"

static bool fills_shard(const struct piece *piece)
{
    return !share_is_idle(piece->share) &&
           box_equal(&piece->share->box, placed_box(piece->result, piece->member));
}

static struct part allocate(const struct piece *piece, const struct box *box)
{
    const struct layout *layout = &piece->result->layout;
    const struct shape shape = box_shape(box);
    return part_allocate(piece->builder, layout->group->members.ranks[piece->member],
                         layout_held_type(layout), &shape);
}

struct part piece_allocate(const struct piece *piece)
{
    return allocate(piece, &piece->share->box);
}

struct part piece_target(const struct piece *piece)
{
    if (fills_shard(piece))
        return piece_allocate(piece);
    return part_slice(&piece->result->parts[piece->member],
                      placed_box(piece->result, piece->member), &piece->share->box);
}

struct part piece_aligned(const struct piece *piece, int operand)
{
    const struct view *own = &piece->operands[operand].view;
    struct part part = piece->operands[operand];
    part.view = (struct view){own->dtype, own->offset, box_shape(&piece->share->box)};
    for (int d = 0; d < own->shape.dims; d++) {
        int factor = piece->split->factors.operands[operand].factor[d];
        if (factor != NO_FACTOR && factor < FIRST_REDUCED)
            part.view.stride[factor] = own->stride[d];
    }
    return part;
}

struct part compute_view(const struct piece *piece)
{
    return piece_aligned(piece, 0);
}

/* Where a share is less than its member's shard, the rest of the shard holds the identity. */
static void emit_piece(const struct piece *piece)
{
    struct part *shard = &piece->result->parts[piece->member];
    if (fills_shard(piece)) {
        *shard = piece->node->op->compute(piece);
        return;
    }
    *shard = allocate(piece, placed_box(piece->result, piece->member));
    emit_identity(piece->builder, shard, piece->split->reduction);
    if (share_is_idle(piece->share))
        return;
    const struct part computed = piece->node->op->compute(piece);
    const struct part target = piece_target(piece);
    if (computed.buffer != target.buffer)
        emit_copy(piece->builder, &target, &computed);
}

static void emit_pieces(struct builder *builder, const struct placed_node *placed)
{
    const struct split *split = placed->detail;
    struct piece piece = {builder, placed->node, split, .result = placed->results[0]};
    for (; piece.member < split->result.placement->size && !builder->planner->failed;
         piece.member++) {
        if (!placed_is_held(piece.result, piece.member))
            continue;
        piece.share = &split->shares[piece.member];
        for (int i = 0; i < MAX_OPERANDS; i++)
            if (split->operands[i])
                piece.operands[i] = split->operands[i]->parts[piece.member];
        emit_piece(&piece);
    }
}

struct placed *split_compute(struct placer *placer, const struct split *split)
{
    placer_add(placer, NULL, emit_pieces, split, split->operands, split->factors.operand_count);
    return placer_yield(placer, &split->result);
}

bool place_by_factors(struct placer *placer, const struct node *node)
{
    struct split *split = split_of_node(placer);
    if (split->factors.operand_count == 1) {
        split_stay(placer, split, node->op->terms);
    } else {
        split_choose(placer, split);
        split_fetch(placer, split);
    }
    struct placed *result = split_compute(placer, split);
    if (node->op->terms == TERMS_MOVED)
        result->base = split->operands[0]->base;
    return placer_set_result(placer, 0, result);
}
