#include "daemon/planner/traffic/reshard.h"

#include <string.h>

enum {
    /* Up to this many bytes on the wire, every replica reduces for itself in one launch. Beyond
     * it each reduces a share, and a second launch passes the shares round. */
    EAGER_REDUCTION_BYTES = 256 << 10,
    /* If more members than this would each hear from as many, in messages of at most so many bytes,
     * one of them collects the value and broadcasts it. */
    MOST_MEMBERS_IN_PAIRS = 16,
    SHORT_MESSAGE_BYTES = 64 << 10,
};

struct resharding {
    struct exchange *exchange;
    struct builder *builder;
    struct channel *channel;
    const struct placed *source;
    const struct placed *target;
    /* These two have an entry for each member of the target. */
    bool *served;
    const int *own; /* its position in the source's group, or -1 */
};

/* Gives the member from which `rank` takes each term of a cell. That is the rank itself, or else
 * one on its node, or else one that varies with the rank so that replicas share the work. */
static const int *nearest_holders(struct builder *builder, const struct placed *source,
                                  const struct cell *cell, uint32_t rank)
{
    int *holders = ARENA_ARRAY(builder->arena, int, 2 * (size_t)cell->terms);
    int *nearness = holders + cell->terms;
    const struct rank_facts *facts = builder->planner->world->ranks;
    planner_spend(builder->planner, VISIT_EFFORT * (size_t)cell->count);
    for (int i = 0; i < cell->count; i++) {
        int member = cell->members[(i + rank) % cell->count];
        int term = source->layout.placement->shards[member].term;
        uint32_t other = source->parts[member].rank;
        int score = 1 + (facts[other].node == facts[rank].node) + (other == rank);
        if (score > nearness[term]) {
            nearness[term] = score;
            holders[term] = member;
        }
    }
    return holders;
}

static struct combining combining_of(const struct layout *layout)
{
    struct combining combining = {layout->placement->reduction, NO_ROUNDING};
    if (layout_awaits_rounding(layout))
        combining.rounding = layout->dtype == DTYPE_F32 ? layout->rounding : layout->dtype;
    return combining;
}

static void fetch_from_cell(struct exchange *exchange, struct channel *channel,
                            const struct placed *source, const struct cell *cell,
                            const struct box *box, int term, const struct part *target)
{
    const struct box common = box_intersect(cell->box, box);
    if (box_volume(&common) == 0)
        return;
    const int *holders = nearest_holders(exchange->builder, source, cell, target->rank);
    int count = term == ALL_TERMS ? cell->terms : 1;
    struct part *terms = ARENA_ARRAY(exchange->builder->arena, struct part, count);
    for (int i = 0; i < count; i++)
        terms[i] =
            part_slice(&source->parts[holders[term == ALL_TERMS ? i : term]], cell->box, &common);
    const struct part place = part_slice(target, box, &common);
    exchange_combine(exchange, channel, &place, terms, count,
                     term == ALL_TERMS ? combining_of(&source->layout) : (struct combining){0});
}

void fetch_box(struct exchange *exchange, struct channel *channel, const struct placed *source,
               const struct box *box, int term, const struct part *target)
{
    const struct placement *placement = source->layout.placement;
    for (int c = 0;
         c < placement->cell_count && planner_spend(exchange->builder->planner, VISIT_EFFORT); c++)
        fetch_from_cell(exchange, channel, source, &placement->cells[c], box, term, target);
}

void fetch_into(struct exchange *exchange, const struct placed *target, int dim, int64_t start,
                const struct placed *source)
{
    const struct placement *placement = target->layout.placement;
    struct channel *channel =
        channel_between(exchange->builder, source->layout.group, target->layout.group);
    struct box range = box_whole(&source->layout.shape);
    range.offset[dim] = start;
    for (int member = 0; member < placement->size; member++) {
        const struct shard *shard = &placement->shards[member];
        struct box common = box_intersect(&shard->box, &range);
        if (box_volume(&common) == 0)
            continue;
        const struct part place = part_slice(&target->parts[member], &shard->box, &common);
        common.offset[dim] -= start;
        fetch_box(exchange, channel, source, &common, placement->partial ? shard->term : ALL_TERMS,
                  &place);
    }
}

/* Gives a member a view of its own source shard, if that has all it needs. */
static bool serve_locally(struct resharding *r, int member, int term)
{
    const struct layout *from = &r->source->layout;
    int own = r->own[member];
    const struct shard *shard = own < 0 ? NULL : &from->placement->shards[own];
    const struct box *wanted = placed_box(r->target, member);
    if (!shard || !box_contains(&shard->box, wanted))
        return false;
    bool is_value = from->placement->cells[shard->cell].terms == 1 && from->rounding == NO_ROUNDING;
    if (term == ALL_TERMS ? !is_value : shard->term != term)
        return false;
    r->target->parts[member] = part_slice(&r->source->parts[own], &shard->box, wanted);
    return true;
}

static void allocate_shard(struct resharding *r, int member)
{
    const struct layout *to = &r->target->layout;
    const struct shape shape = box_shape(placed_box(r->target, member));
    r->target->parts[member] =
        part_allocate(r->builder, to->group->members.ranks[member], layout_held_type(to), &shape);
}

/* Whether the team's boxes in `placement` are equal runs of `whole`, in order. */
static bool are_equal_runs(const struct placement *placement, const struct cell *team,
                           const struct box *whole)
{
    const struct shape shape = box_shape(whole);
    int64_t length = box_volume(whole) / team->count;
    for (int i = 0; i < team->count; i++) {
        struct box box = placement->shards[team->members[i]].box;
        if (box_volume(&box) * team->count != box_volume(whole) || !box_contains(whole, &box))
            return false;
        box = box_within(&box, whole);
        if (!box_is_run(&box, &shape) || box_start(&box, &shape) != i * length)
            return false;
    }
    return true;
}

/* A communicator costs memory, so only the whole group and the lines of its mesh get one. */
static bool deserves_communicator(const struct resharding *r, const struct cell *team)
{
    const struct group *group = r->source->layout.group;
    if (group != r->target->layout.group || team->count < 2)
        return false;
    bool is_line = team->count == group->members.count;
    for (int axis = group->mesh.axes - 1, stride = 1; axis >= 0 && !is_line; axis--) {
        is_line = team->count == group->mesh.extent[axis] &&
                  mesh_coordinate(&group->mesh, team->members[0], axis) == 0;
        for (int i = 0; i < team->count && is_line; i++)
            is_line = team->members[i] == team->members[0] + i * stride;
        stride *= group->mesh.extent[axis];
    }
    return is_line;
}

/* Serves a team by one collective, unless a source is strided: packing it would take memory. */
static void add_collective(struct resharding *r, const struct cell *team, enum transfer_kind kind,
                           int root)
{
    struct arena *arena = r->builder->arena;
    const struct part **sources = ARENA_ARRAY(arena, const struct part *, team->count);
    const struct part **targets = ARENA_ARRAY(arena, const struct part *, team->count);
    uint32_t *ranks = ARENA_ARRAY(arena, uint32_t, team->count);
    for (int i = 0; i < team->count; i++) {
        int member = team->members[i];
        ranks[i] = r->source->layout.group->members.ranks[member];
        if (kind != TRANSFER_REDUCE || i == root)
            targets[i] = &r->target->parts[member];
        if (kind != TRANSFER_BROADCAST || i == root)
            sources[i] = kind == TRANSFER_BROADCAST ? targets[i] : &r->source->parts[member];
        if (sources[i] && !view_is_dense(&sources[i]->view))
            return;
    }
    bool reduces = kind != TRANSFER_ALL_GATHER && kind != TRANSFER_BROADCAST;
    exchange_collective(
        r->exchange, channel_of(r->builder, (struct rank_list){team->count, ranks}), kind, root,
        reduces ? combining_of(&r->source->layout) : (struct combining){0}, targets, sources);
    for (int i = 0; i < team->count; i++)
        r->served[team->members[i]] |= targets[i] != NULL;
}

/* Serves `team`, a cell of the target, by a broadcast or an all-gather if one fits. The source is
 * not partial. */
static void try_gathering(struct resharding *r, const struct cell *team)
{
    const struct placement *from = r->source->layout.placement;
    int root = 0;
    int holders = 0;
    for (int i = 0; i < team->count; i++) {
        const struct box held = box_intersect(&from->shards[team->members[i]].box, team->box);
        if (box_volume(&held) > 0) {
            root = i;
            holders++;
        }
    }
    if (holders == 1 && r->served[team->members[root]])
        add_collective(r, team, TRANSFER_BROADCAST, root);
    else if (are_equal_runs(from, team, team->box))
        add_collective(r, team, TRANSFER_ALL_GATHER, 0);
}

/* A collective does a 16-bit reduction in f32 throughout, and into scratch memory. Sends and
 * receives move fewer bytes and go piece by piece, but take a message for each pair of members. */
static bool suits_collective(const struct resharding *r, const struct cell *team)
{
    const struct layout *from = &r->source->layout;
    if (!reduces_natively(from->dtype, combining_of(from)))
        return false;
    const struct shape shape = box_shape(team->box);
    return !layout_awaits_rounding(from) || team->count > MOST_MEMBERS_IN_PAIRS ||
           (layout_held_type(from) == DTYPE_F32 &&
            shape_bytes(&shape, DTYPE_F32) <= r->builder->planner->scratch_bytes);
}

/* Reduces `team`, a cell of a partial source, by one collective if the target's boxes allow. */
static void try_reducing(struct resharding *r, const struct cell *team)
{
    const struct placement *to = r->target->layout.placement;
    if (team->terms != team->count || !suits_collective(r, team))
        return;
    int root = 0;
    int wanting = 0;
    for (int i = 0; i < team->count; i++) {
        if (box_equal(&to->shards[team->members[i]].box, team->box)) {
            root = i;
            wanting++;
        }
    }
    /* Replicas must agree to the bit, so all of them take their value from one reduction. */
    for (int i = 0; i < team->count; i++) {
        int cell = to->shards[team->members[i]].cell;
        if (cell >= 0 && to->cells[cell].count != (wanting ? wanting : 1))
            return;
    }
    if (wanting == team->count)
        add_collective(r, team, TRANSFER_ALL_REDUCE, 0);
    else if (wanting == 1)
        add_collective(r, team, TRANSFER_REDUCE, root);
    else if (are_equal_runs(to, team, team->box))
        add_collective(r, team, TRANSFER_REDUCE_SCATTER, 0);
}

/* Each replica reduces a slice of the cell, and passes it to the others. */
static void reduce_in_shares(struct resharding *r, const struct cell *cell)
{
    int dim = 0;
    for (int d = 1; d < cell->box->dims && cell->box->extent[dim] < cell->count; d++)
        if (cell->box->extent[d] > cell->box->extent[dim])
            dim = d;
    int64_t extent = cell->box->extent[dim];
    for (int i = 0; i < cell->count && planner_spend(r->builder->planner, 0); i++) {
        struct box share = *cell->box;
        share.offset[dim] += extent * i / cell->count;
        share.extent[dim] = extent * (i + 1) / cell->count - extent * i / cell->count;
        const struct part own = part_slice(&r->target->parts[cell->members[i]], cell->box, &share);
        fetch_box(r->exchange, r->channel, r->source, &share, ALL_TERMS, &own);
        for (int step = 1; step < cell->count; step++) {
            int other = cell->members[(i + step) % cell->count];
            const struct part place = part_slice(&r->target->parts[other], cell->box, &share);
            exchange_relay(r->exchange, r->channel, &place, &own);
        }
    }
}

static bool would_chatter(const struct resharding *r, const struct cell *cell, int64_t bytes)
{
    const struct placement *from = r->source->layout.placement;
    if (cell->count <= MOST_MEMBERS_IN_PAIRS || !deserves_communicator(r, cell))
        return false;
    int pieces = 0;
    int messages = 0;
    for (int c = 0; c < from->cell_count; c++) {
        const struct box common = box_intersect(from->cells[c].box, cell->box);
        pieces += box_volume(&common) > 0;
        messages += box_volume(&common) > 0 ? from->cells[c].terms : 0;
    }
    return messages > MOST_MEMBERS_IN_PAIRS && bytes <= (int64_t)pieces * SHORT_MESSAGE_BYTES;
}

static void collect_and_broadcast(struct resharding *r, const struct cell *cell)
{
    struct arena *arena = r->builder->arena;
    const struct part **targets = ARENA_ARRAY(arena, const struct part *, cell->count);
    uint32_t *ranks = ARENA_ARRAY(arena, uint32_t, cell->count);
    for (int i = 0; i < cell->count; i++) {
        targets[i] = &r->target->parts[cell->members[i]];
        ranks[i] = targets[i]->rank;
    }
    fetch_box(r->exchange, r->channel, r->source, cell->box, ALL_TERMS, targets[0]);
    exchange_relay_to_all(
        r->exchange, channel_of(r->builder, (struct rank_list){cell->count, ranks}), 0, targets);
}

static void serve_cell(struct resharding *r, const struct cell *cell, bool by_term)
{
    const struct placement *from = r->source->layout.placement;
    bool untouched = true;
    for (int i = 0; i < cell->count; i++)
        untouched &= !r->served[cell->members[i]];
    int64_t bytes = box_volume(cell->box) * dtype_size(r->source->layout.dtype);
    if (!by_term && untouched && would_chatter(r, cell, bytes)) {
        collect_and_broadcast(r, cell);
        return;
    }
    if (from->partial && !by_term && untouched && cell->count > 2 && cell->box->dims > 0 &&
        bytes > EAGER_REDUCTION_BYTES / cell->count / cell->count) {
        reduce_in_shares(r, cell);
        return;
    }
    for (int i = 0; i < cell->count; i++) {
        int member = cell->members[i];
        int term = by_term ? r->target->layout.placement->shards[member].term : ALL_TERMS;
        if (!r->served[member])
            fetch_box(r->exchange, r->channel, r->source, cell->box, term,
                      &r->target->parts[member]);
    }
}

/* Gives every member its whole box of the value or, if `by_term`, of its own term. */
static void serve_all(struct resharding *r, bool by_term)
{
    const struct placement *from = r->source->layout.placement;
    const struct placement *to = r->target->layout.placement;
    for (int member = 0; member < to->size; member++) {
        r->served[member] = to->shards[member].cell < 0 ||
                            serve_locally(r, member, by_term ? to->shards[member].term : ALL_TERMS);
        if (!r->served[member])
            allocate_shard(r, member);
    }
    const struct placement *teams = from->partial ? from : to;
    for (int c = 0; c < teams->cell_count && !by_term; c++)
        if (deserves_communicator(r, &teams->cells[c]))
            (from->partial ? try_reducing : try_gathering)(r, &teams->cells[c]);
    for (int c = 0; c < to->cell_count; c++)
        serve_cell(r, &to->cells[c], by_term);
}

/* Chooses the term of a target cell that carries a source cell. A term whose member holds that cell
 * already is preferred. */
static int carrying_term(const struct resharding *r, const struct cell *cell, int source_cell)
{
    const struct layout *from = &r->source->layout;
    const struct layout *to = &r->target->layout;
    for (int i = 0; i < cell->count; i++) {
        int own = r->own[cell->members[i]];
        if (own >= 0 && from->placement->shards[own].cell == source_cell)
            return to->placement->shards[cell->members[i]].term;
    }
    return 0;
}

/* Fills a partial cell. Each element goes to one term, and the others hold the identity there. */
static void spread_over_terms(struct resharding *r, const struct cell *cell)
{
    const struct placement *from = r->source->layout.placement;
    const struct shard *shards = r->target->layout.placement->shards;
    for (int i = 0; i < cell->count; i++) {
        allocate_shard(r, cell->members[i]);
        emit_identity(r->builder, &r->target->parts[cell->members[i]],
                      r->target->layout.placement->reduction);
    }
    for (int c = 0;
         c < from->cell_count && planner_spend(r->builder->planner, VISIT_EFFORT + cell->count);
         c++) {
        int term = carrying_term(r, cell, c);
        for (int i = 0; i < cell->count; i++)
            if (shards[cell->members[i]].term == term)
                fetch_from_cell(r->exchange, r->channel, r->source, &from->cells[c], cell->box,
                                ALL_TERMS, &r->target->parts[cell->members[i]]);
    }
}

/* Gives the position in `from` of each member of `to`, or -1 where it has none. */
static const int *members_in(struct builder *builder, const struct group *from,
                             const struct group *to)
{
    int *members = ARENA_ARRAY(builder->arena, int, to->members.count);
    for (int member = 0; member < to->members.count; member++)
        members[member] = from == to ? member : group_member_of(from, to->members.ranks[member]);
    planner_spend(builder->planner,
                  from == to ? 0 : (size_t)from->members.count * to->members.count);
    return members;
}

/* Whether each term of the target is one of the source's. */
static bool moves_by_term(const struct placement *from, const struct placement *to)
{
    return from->partial && to->partial && from->reduction == to->reduction &&
           uniform_terms(from) > 0 && uniform_terms(from) == uniform_terms(to);
}

struct placed *reshard_target(struct planner *planner, const struct placed *source,
                              const struct layout *layout)
{
    const struct placement *from = source->layout.placement;
    const struct placement *to = layout->placement;
    struct placed *target;
    if (source->layout.group == layout->group && (from == to || placement_equal(from, to))) {
        target = arena_copy(planner->arena, source, sizeof *source);
        target->layout.placement = to;
        /* A value on the agents also has the words in which its placement was written. */
        if (from != to && !(from->text && to->text && strcmp(from->text, to->text) == 0))
            target->resident = (struct reference){REFERENCE_NONE};
    } else {
        target = placed_create(planner, layout);
        target->layout.rounding = moves_by_term(from, to) ? source->layout.rounding : NO_ROUNDING;
    }
    target->source =
        to->reduction == REDUCTION_NONE ? source->source : (struct reference){REFERENCE_NONE};
    return target;
}

void reshard_into(struct exchange *exchange, const struct placed *target,
                  const struct placed *source)
{
    if (target->parts == source->parts)
        return;
    struct builder *builder = exchange->builder;
    const struct placement *to = target->layout.placement;
    struct resharding r = {
        .exchange = exchange,
        .builder = builder,
        .channel = channel_between(builder, source->layout.group, target->layout.group),
        .source = source,
        .target = target,
        .served = ARENA_ARRAY(builder->arena, bool, to->size),
        .own = members_in(builder, source->layout.group, target->layout.group),
    };
    bool by_term = moves_by_term(source->layout.placement, to);
    /* An average has no identity, but it is the value itself if every term is. */
    if (by_term || !to->partial || to->reduction == REDUCTION_AVG)
        serve_all(&r, by_term);
    else
        for (int c = 0; c < to->cell_count; c++)
            spread_over_terms(&r, &to->cells[c]);
}

struct placed *reshard_now(struct builder *builder, const struct placed *source,
                           const struct layout *layout)
{
    struct exchange exchange = {.builder = builder};
    struct placed *target = reshard_target(builder->planner, source, layout);
    reshard_into(&exchange, target, source);
    exchange_run(&exchange);
    return target;
}
