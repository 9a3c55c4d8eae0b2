#include "daemon/planner/placement/split.h"

#include <stdlib.h>

#include "daemon/planner/cost/cost.h"
#include "daemon/planner/placement/fetch.h"

static int member_count(const struct split *split)
{
    return split->result.group->members.count;
}

struct split *split_create(struct placer *placer, const char *factors,
                           const struct placed *const *operands, const struct layout *result)
{
    struct split *split = ARENA_NEW(placer->planner->arena, struct split);
    const struct shape *shapes[MAX_OPERANDS];
    for (int i = 0; i < MAX_OPERANDS; i++)
        shapes[i] = operands[i] ? &operands[i]->layout.shape : NULL;
    factors_read(factors, shapes, &result->shape, &split->factors);
    for (int i = 0; i < split->factors.operand_count; i++)
        split->operands[i] = operands[i];
    split->result = *result;
    split->reduction = REDUCTION_SUM;
    return split;
}

struct split *split_of_node(struct placer *placer)
{
    const struct op *op = placer->node->op;
    const struct placed *operands[MAX_OPERANDS] = {0};
    for (int p = 0, count = 0; p < MAX_PARAMETERS && count < MAX_OPERANDS; p++) {
        enum parameter_kind kind = op->parameters[p].kind;
        if (kind == PARAMETER_TENSOR || kind == PARAMETER_FLOATING || kind == PARAMETER_OPERAND)
            operands[count++] = placer_operand(placer, p);
    }
    const struct layout result = placer_layout(placer, 0);
    struct split *split = split_create(placer, placer->node->factors, operands, &result);
    if (op->reduction != REDUCTION_NONE)
        split->reduction = op->reduction;
    return split;
}

void split_guide(struct placer *placer, struct split *split, const struct tensor *tensor)
{
    const struct placed *guide = tensor ? placer->placed->tensors[tensor->number] : NULL;
    if (guide && guide->layout.group == split->result.group &&
        shape_equal(&guide->layout.shape, &split->result.shape))
        split->guide = guide;
}

bool share_is_idle(const struct share *share)
{
    return box_volume(&share->range) == 0 || box_volume(&share->box) == 0;
}

/* Gives the box of an operand that a share reads. */
static struct box operand_need(const struct split *split, int operand, const struct share *share)
{
    struct box need = box_whole(&split->operands[operand]->layout.shape);
    if (share_is_idle(share))
        return box_absent(need.dims);
    for (int d = 0; d < need.dims; d++) {
        int factor = split->factors.operands[operand].factor[d];
        if (factor == NO_FACTOR)
            continue;
        const struct box *box = factor < FIRST_REDUCED ? &share->box : &share->range;
        need.offset[d] = box->offset[factor % FIRST_REDUCED];
        need.extent[d] = box->extent[factor % FIRST_REDUCED];
    }
    return need;
}

/* Narrows a share to what a member can do with one box of a tensor. */
static void restrict_share(struct share *share, const struct factored *tensor,
                           const struct box *held)
{
    struct share allowed = *share;
    allowed.box.absent |= held->absent;
    for (int d = 0; d < held->dims; d++) {
        int factor = tensor->factor[d];
        if (factor == NO_FACTOR) {
            allowed.box.absent |= held->extent[d] == 0;
            continue;
        }
        struct box *box = factor < FIRST_REDUCED ? &allowed.box : &allowed.range;
        box->offset[factor % FIRST_REDUCED] = held->offset[d];
        box->extent[factor % FIRST_REDUCED] = held->extent[d];
    }
    share->box = box_intersect(&share->box, &allowed.box);
    share->range = box_intersect(&share->range, &allowed.range);
}

/* Gives the shares that need nothing moved of the operands whose bits are set. */
static struct share *shares_in_place(struct arena *arena, const struct split *split,
                                     unsigned operands)
{
    struct share *shares = ARENA_ARRAY(arena, struct share, member_count(split));
    const struct share all = {box_whole(&split->result.shape), box_whole(&split->factors.reduced)};
    for (int member = 0; member < member_count(split); member++) {
        shares[member] = all;
        for (int i = 0; i < MAX_OPERANDS; i++)
            if (operands >> i & 1)
                restrict_share(&shares[member], &split->factors.operands[i],
                               placed_box(split->operands[i], member));
    }
    return shares;
}

/* Gives the tensor's own placement, unless that splits a dim that must stay whole. It is then split
 * along another dim or, if it has none, replicated. */
static const struct placement *keeping_whole(struct planner *planner, const struct layout *layout,
                                             unsigned whole)
{
    const struct placement *placement = layout->placement;
    struct shape others = {0};
    int dims[MAX_DIMS];
    bool is_split = false;
    for (int d = 0; whole && d < layout->shape.dims; d++) {
        for (int c = 0; whole >> d & 1 && c < placement->cell_count; c++)
            is_split |= placement->cells[c].box->extent[d] < layout->shape.extent[d];
        if (!(whole >> d & 1)) {
            dims[others.dims] = d;
            others.extent[others.dims++] = layout->shape.extent[d];
        }
    }
    if (!is_split)
        return placement;
    if (others.dims == 0)
        return placement_replicated(planner, layout);
    return placement_by_rule(
        planner, layout,
        (struct rule){.kind = RULE_SHARD, .index = dims[dim_to_split(&others, placement->size)]});
}

static void make_dims_whole(struct placer *placer, struct split *split, int operand)
{
    struct layout layout = split->operands[operand]->layout;
    layout.placement =
        keeping_whole(placer->planner, &layout, split->factors.operands[operand].whole);
    if (layout.placement == split->operands[operand]->layout.placement)
        return;
    placer_launch(placer);
    split->operands[operand] = placer_move(placer, split->operands[operand], &layout);
    placer_launch(placer);
}

/* Gives the shares that go with `auto` for the largest tensor that is new to the group. That is the
 * result, or an operand from another group, which must not be copied to every member. */
static struct share *shares_of_auto(struct planner *planner, const struct split *split,
                                    unsigned foreign)
{
    const struct factored *largest = &split->factors.result;
    struct layout layout = split->result;
    for (int i = 0; i < MAX_OPERANDS; i++) {
        const struct layout *own = foreign >> i & 1 ? &split->operands[i]->layout : NULL;
        if (own && shape_volume(&own->shape) > shape_volume(&layout.shape)) {
            largest = &split->factors.operands[i];
            layout = (struct layout){own->dtype, own->shape, split->result.group};
        }
    }
    layout.placement = placement_auto(planner, &layout);
    const struct placement *placement = keeping_whole(planner, &layout, largest->whole);
    struct share *shares = shares_in_place(&planner->scratch, split, 0);
    for (int member = 0; member < member_count(split); member++) {
        if (largest == &split->factors.result)
            shares[member].box = placement->shards[member].box;
        else
            restrict_share(&shares[member], largest, &placement->shards[member].box);
    }
    return shares;
}

struct meeting {
    unsigned __int128 cells;
    int member;
};

static int compare_meetings(const void *left, const void *right)
{
    unsigned __int128 a = ((const struct meeting *)left)->cells;
    unsigned __int128 b = ((const struct meeting *)right)->cells;
    return (a > b) - (a < b);
}

/* Whether the shares cover the whole op. Members that hold different cells of the operands have
 * disjoint shares, so their volumes can be added. */
static bool covers_everything(struct arena *arena, const struct split *split,
                              const struct share *shares, unsigned operands,
                              const struct placed *guide)
{
    int count = member_count(split);
    struct meeting *meetings = ARENA_ARRAY(arena, struct meeting, count);
    for (int member = 0; member < count; member++) {
        meetings[member].member = member;
        meetings[member].cells = guide ? 1 + guide->layout.placement->shards[member].cell : 0;
        for (int i = 0; i < MAX_OPERANDS; i++)
            if (operands >> i & 1)
                meetings[member].cells = meetings[member].cells * (count + 1) + 1 +
                                         split->operands[i]->layout.placement->shards[member].cell;
    }
    qsort(meetings, count, sizeof *meetings, compare_meetings);
    __int128 covered = 0;
    for (int i = 0; i < count; i++) {
        const struct share *own = &shares[meetings[i].member];
        if (i == 0 || meetings[i].cells != meetings[i - 1].cells)
            covered += (__int128)box_volume(&own->box) * box_volume(&own->range);
    }
    return covered ==
           (__int128)shape_volume(&split->result.shape) * shape_volume(&split->factors.reduced);
}

/* The cheapest candidate so far. */
struct choice {
    struct arena *arena;
    const struct split *split;
    unsigned weighed, local; /* the operands that have a say, and those of them in the group */
    struct share *shares;
    struct cost cost;
};

static struct cost cost_of_shares(const struct choice *choice, const struct share *shares)
{
    const struct split *split = choice->split;
    struct cost cost = {0};
    double fetched[MAX_OPERANDS] = {0}, delivered = 0;
    for (int member = 0; member < member_count(split); member++) {
        const struct share *own = &shares[member];
        double operations = (double)box_volume(&own->box) * (double)box_volume(&own->range);
        cost.operations = operations > cost.operations ? operations : cost.operations;
        for (int i = 0; i < MAX_OPERANDS; i++) {
            if (!(choice->weighed >> i & 1))
                continue;
            const struct box need = operand_need(split, i, own);
            fetched[i] += (double)elements_lacking(&split->operands[i]->layout, split->result.group,
                                                   member, &need);
        }
        /* What a member computes outside its own box of the guide, it must then send away. */
        if (split->guide && !share_is_idle(own)) {
            const struct box kept = box_intersect(&own->box, placed_box(split->guide, member));
            delivered += (double)(box_volume(&own->box) - box_volume(&kept));
        }
    }
    int64_t all = 0;
    for (int i = 0; i < MAX_OPERANDS; i++)
        all += choice->weighed >> i & 1 ? placed_bytes(split->operands[i]) : 0;
    cost_add_move(&cost, &split->result, delivered, all);
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (choice->weighed >> i & 1)
            cost_add_move(&cost, &split->operands[i]->layout, fetched[i],
                          all - placed_bytes(split->operands[i]));
    return cost;
}

static void offer(struct choice *choice, struct share *shares)
{
    const struct cost cost = cost_of_shares(choice, shares);
    if (!choice->shares || cost_is_less(&cost, &choice->cost)) {
        choice->shares = shares;
        choice->cost = cost;
    }
}

/* Offers to leave these operands in place. Where members would then repeat each other's shares,
 * each does only its part of the guide. */
static void offer_in_place(struct choice *choice, unsigned operands)
{
    const struct split *split = choice->split;
    struct share *shares = shares_in_place(choice->arena, split, operands);
    if ((operands & (operands - 1)) &&
        !covers_everything(choice->arena, split, shares, operands, NULL))
        return;
    if (split->guide) {
        struct share *less =
            arena_copy(choice->arena, shares, member_count(split) * sizeof *shares);
        for (int member = 0; member < member_count(split); member++)
            less[member].box = box_intersect(&less[member].box, placed_box(split->guide, member));
        if (covers_everything(choice->arena, split, less, operands, split->guide))
            shares = less;
    }
    offer(choice, shares);
}

static struct share *cheapest_shares(struct planner *planner, const struct split *split)
{
    struct choice choice = {&planner->scratch, split};
    for (int i = 0; i < MAX_OPERANDS; i++) {
        if (!split->operands[i] || split->unweighed >> i & 1)
            continue;
        choice.weighed |= 1U << i;
        choice.local |= (unsigned)(split->operands[i]->layout.group == split->result.group) << i;
    }
    if (shape_volume(&split->factors.reduced) == 0 || shape_volume(&split->result.shape) == 0)
        return shares_of_auto(planner, split, 0);
    for (unsigned operands = 1; operands <= choice.local; operands++)
        if (!(operands & ~choice.local))
            offer_in_place(&choice, operands);
    if (choice.shares && split->guide)
        offer_in_place(&choice, 0);
    /* An operand from another group has to move anyway, so it can go where it is best. */
    unsigned foreign = choice.weighed & ~choice.local;
    if (!choice.shares || (foreign && choice.cost.link_bytes > 0))
        offer(&choice, shares_of_auto(planner, split, foreign));
    return choice.shares;
}

/* Gives a member that stands for all those of a cell that compute the same term as its member `i`.
 * `stayed` is the placement of the only operand, if that stays where it is. A member with nothing
 * to reduce holds the identity as a term of its own, so that an uneven split is still plainly
 * partial. */
static int twin_of(struct planner *planner, const struct split *split,
                   const struct placement *stayed, const struct cell *cell, int i)
{
    int member = cell->members[i];
    const struct share *own = &split->shares[member];
    if (share_is_idle(own) && shape_volume(&split->factors.reduced) > 0)
        return member;
    if (stayed)
        return stayed->cells[stayed->shards[member].cell].members[stayed->shards[member].term];
    int twin = 0;
    while (!box_equal(&split->shares[cell->members[twin]].range, &own->range))
        twin++;
    planner_spend(planner, twin);
    return cell->members[twin];
}

/* Gives the result the boxes of the shares. Members of a cell that reduce different ranges, or
 * different terms of an operand that stays, hold different terms. */
static void place_result(struct planner *planner, struct split *split,
                         const struct placement *stayed)
{
    struct placement *placement =
        placement_create(planner->arena, member_count(split), REDUCTION_NONE);
    for (int member = 0; member < placement->size; member++)
        placement->shards[member].box = split->shares[member].box;
    placement_finish(planner->arena, placement);
    /* Explicit boxes can overlap once the reduced dims are gone. */
    split->overlaps = !placement_tiles(placement, &split->result.shape);
    int *numbers = ARENA_ARRAY(&planner->scratch, int, placement->size); /* by twin, from 1 */
    for (int c = 0; c < placement->cell_count; c++) {
        const struct cell *cell = &placement->cells[c];
        for (int i = 0, terms = 0; i < cell->count; i++) {
            int *number = &numbers[twin_of(planner, split, stayed, cell, i)];
            if (*number == 0)
                *number = ++terms;
            else if (split->overlaps)
                split->shares[cell->members[i]].box.absent = true;
            placement->shards[cell->members[i]].term = *number - 1;
            if (terms > 1)
                placement->reduction = split->reduction;
        }
    }
    const struct rule partial = {.kind = RULE_PARTIAL, .reduction = split->reduction};
    split->result.placement = split->overlaps ? placement_by_rule(planner, &split->result, partial)
                                              : placement_finish(planner->arena, placement);
    arena_free(&planner->scratch);
}

void split_weigh(struct placer *placer, struct split *split)
{
    struct planner *planner = placer->planner;
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (split->operands[i])
            make_dims_whole(placer, split, i);
    split->shares = arena_copy(planner->arena, cheapest_shares(planner, split),
                               member_count(split) * sizeof *split->shares);
}

void split_settle(struct placer *placer, struct split *split)
{
    place_result(placer->planner, split, NULL);
    /* If an operand is placed just so, the result takes its placement, and with that the words in
     * which it was written. The last such operand wins. */
    const struct placement *derived = split->result.placement;
    for (int i = 0; i < MAX_OPERANDS; i++) {
        const struct layout *layout = split->operands[i] ? &split->operands[i]->layout : NULL;
        if (layout && !(split->unweighed >> i & 1) && layout->group == split->result.group &&
            shape_equal(&layout->shape, &split->result.shape) &&
            layout->placement->reduction == derived->reduction &&
            placement_equal(layout->placement, derived))
            split->result.placement = layout->placement;
    }
}

void split_choose(struct placer *placer, struct split *split)
{
    split_weigh(placer, split);
    split_settle(placer, split);
}

void split_stay(struct placer *placer, struct split *split, enum terms terms)
{
    struct planner *planner = placer->planner;
    make_dims_whole(placer, split, 0);
    const struct layout *input = &split->operands[0]->layout;
    /* Terms cannot wait if their sum may wrap in a narrower type, or is to be rounded. */
    bool waits = terms == TERMS_COMBINED && input->placement->reduction == split->reduction &&
                 input->dtype != DTYPE_I32 && !layout_awaits_rounding(input);
    if (terms != TERMS_MOVED && !waits)
        split->operands[0] = placer_reduce(placer, split->operands[0]);
    input = &split->operands[0]->layout;
    split->result.group = input->group;
    split->result.rounding = input->rounding;
    if (split->factors.reduced.dims > 0 && shape_volume(&input->shape) == 0) {
        split_choose(placer, split);
        return;
    }
    split->shares = shares_in_place(planner->arena, split, 1);
    if (split->factors.reduced.dims > 0) {
        place_result(planner, split, input->placement);
        return;
    }
    struct placement *placement =
        placement_create(planner->arena, member_count(split), input->placement->reduction);
    for (int member = 0; member < placement->size; member++)
        placement->shards[member] =
            (struct shard){split->shares[member].box, input->placement->shards[member].term};
    split->result.placement = placement_finish(planner->arena, placement);
}

void split_follow(struct placer *placer, struct split *split, const struct layout *layout)
{
    split->result = *layout;
    split->shares = shares_in_place(placer->planner->arena, split, 0);
    for (int member = 0; member < member_count(split); member++)
        split->shares[member].box = layout->placement->shards[member].box;
}

void split_fetch(struct placer *placer, struct split *split)
{
    struct arena *arena = placer->planner->arena;
    placer_launch(placer);
    for (int i = 0; i < MAX_OPERANDS; i++) {
        if (!split->operands[i])
            continue;
        struct placement *needs = placement_create(arena, member_count(split), REDUCTION_NONE);
        for (int member = 0; member < needs->size; member++)
            needs->shards[member].box = operand_need(split, i, &split->shares[member]);
        struct layout layout = split->operands[i]->layout;
        layout.group = split->result.group;
        layout.placement = placement_finish(arena, needs);
        split->operands[i] = placer_fetch(placer, split->operands[i], &layout);
    }
}

bool split_is_local(struct placer *placer, const struct split *split)
{
    unsigned operands = 0;
    for (int i = 0; i < MAX_OPERANDS; i++) {
        if (split->operands[i] && split->operands[i]->layout.group != split->result.group)
            return false;
        operands |= (unsigned)(split->operands[i] != NULL) << i;
    }
    struct arena *scratch = &placer->planner->scratch;
    const struct share *shares = shares_in_place(scratch, split, operands);
    bool is_local = covers_everything(scratch, split, shares, operands, NULL);
    for (int i = 0; i < MAX_OPERANDS; i++) {
        for (int member = 0; split->operands[i] && member < member_count(split); member++) {
            const struct box need = operand_need(split, i, &shares[member]);
            is_local &=
                !elements_lacking(&split->operands[i]->layout, split->result.group, member, &need);
        }
    }
    arena_free(scratch);
    return is_local;
}
