#include "daemon/planner/rebuild.h"

#include "daemon/planner/graph.h"
#include "daemon/planner/reshard.h"

enum {
    /* A range of a tensor climbs and then descends its dims. */
    MAX_SPAN_BOXES = 2 * MAX_DIMS
};

struct rebuilding {
    struct builder *builder;
    const bool *readers;
    bool only_reads;
    struct exchange exchange;
    struct channel *channel;
    int64_t slab_bytes; /* since the exchange last ran */
    /* Small tensors that were read together share a span. */
    const Wire__Span *last_span;
    struct part last_slab;

    /* The value at hand. */
    const struct transplant *value;
    struct layout layout;
    struct part *parts; /* of the wanted members */
    int *unserved;      /* the members that read the file: one of each cell at most */
    int unserved_count;
};

/* The part of the tensor that is in a span. */
struct stretch {
    int64_t start, end; /* positions */
    struct box boxes[MAX_SPAN_BOXES];
    int box_count;
};

int replica_among(const struct placement *placement, const int *holders, int member)
{
    const struct shard *shard = &placement->shards[member];
    if (holders[member] != NO_RANK)
        return member;
    const struct cell *cell = &placement->cells[shard->cell];
    /* From a place that varies, so that the replicas share the work. */
    for (int i = 0; i < cell->count; i++) {
        int other = cell->members[(i + member) % cell->count];
        if (holders[other] != NO_RANK && placement->shards[other].term == shard->term)
            return other;
    }
    return -1;
}

static const struct box *box_of(const struct rebuilding *r, int member)
{
    return &r->layout.placement->shards[member].box;
}

static struct stretch stretch_of(const struct rebuilding *r, const Wire__Span *span)
{
    const Wire__Origin *origin = r->value->origin;
    int64_t element = dtype_size(origin->dtype);
    struct stretch stretch = {max64(span->offset - origin->offset, 0) / element,
                              min64((span->offset + span->bytes - origin->offset) / element,
                                    shape_volume(&r->layout.shape))};
    for (int64_t at = stretch.start; at < stretch.end; stretch.box_count++) {
        stretch.boxes[stretch.box_count] = box_of_run(&r->layout.shape, at, stretch.end - at);
        at += box_volume(&stretch.boxes[stretch.box_count]);
    }
    return stretch;
}

/* -1 if no member needs any of it. */
static int first_to_need(const struct rebuilding *r, const struct stretch *stretch)
{
    for (int i = 0; i < r->unserved_count; i++) {
        for (int b = 0; b < stretch->box_count; b++) {
            const struct box common = box_intersect(box_of(r, r->unserved[i]), &stretch->boxes[b]);
            if (box_volume(&common) > 0)
                return r->unserved[i];
        }
    }
    return -1;
}

/* Another node may have a different file of that name, so the span's own node comes first. */
static uint32_t choose_reader(const struct rebuilding *r, const Wire__Span *span, uint32_t target)
{
    const struct world *world = r->builder->world;
    int node = span->rank < (uint32_t)world->rank_count ? world->ranks[span->rank].node : -1;
    uint32_t best = target;
    int best_score = 0;
    for (int member = 0; member < r->layout.group->members.count; member++) {
        uint32_t rank = r->layout.group->members.ranks[member];
        int score = 1 + 2 * (world->ranks[rank].node == node) + (rank == target);
        if (r->readers[rank] && score > best_score) {
            best = rank;
            best_score = score;
        }
    }
    return best;
}

static void read_span(struct rebuilding *r, const Wire__Span *span, const struct part *part)
{
    emit_file_access(r->builder, false, 0, span->offset, part);
    if (r->builder->failed || r->only_reads)
        return;
    const struct rank_builder *rank = builder_rank(r->builder, part->rank);
    Wire__FileAccess *read = rank->steps[rank->step_count - 1]->read;
    read->verify = true;
    read->checksum = span->checksum;
}

static struct part slab_of(struct rebuilding *r, const Wire__Span *span, uint32_t reader)
{
    const Wire__Span *last = r->last_span;
    if (last && last->offset == span->offset && last->bytes == span->bytes &&
        last->checksum == span->checksum && r->last_slab.rank == reader)
        return r->last_slab;
    if (r->slab_bytes + span->bytes > r->builder->scratch_bytes / 2) {
        exchange_run(&r->exchange);
        r->slab_bytes = 0;
    }
    r->slab_bytes += span->bytes;
    r->last_span = span;
    r->last_slab = part_allocate(r->builder, reader, DTYPE_U8, &(struct shape){1, {span->bytes}});
    read_span(r, span, &r->last_slab);
    return r->last_slab;
}

static bool read_in_place(struct rebuilding *r, const Wire__Span *span,
                          const struct stretch *stretch, int member)
{
    const struct box *box = box_of(r, member);
    int64_t start = stretch->start - box_start(box, &r->layout.shape);
    int64_t count = stretch->end - stretch->start;
    if (r->value->origin->dtype != r->layout.dtype || !box_is_run(box, &r->layout.shape) ||
        count * dtype_size(r->layout.dtype) != span->bytes || start < 0 ||
        start + count > box_volume(box))
        return false;
    struct part piece = r->parts[member];
    piece.view = view_flat(r->layout.dtype, start, count);
    read_span(r, span, &piece);
    return true;
}

static void hand_out(struct rebuilding *r, const Wire__Span *span, const struct box *box,
                     struct part slab)
{
    const Wire__Origin *origin = r->value->origin;
    const struct shape shape = box_shape(box);
    slab.view = view_dense(origin->dtype, &shape);
    slab.view.offset = (origin->offset - span->offset) / dtype_size(origin->dtype) +
                       box_start(box, &r->layout.shape);
    for (int i = 0; i < r->unserved_count; i++) {
        const struct box *held = box_of(r, r->unserved[i]);
        const struct box common = box_intersect(held, box);
        if (box_volume(&common) == 0)
            continue;
        const struct part target = part_slice(&r->parts[r->unserved[i]], held, &common);
        struct part source = part_slice(&slab, box, &common);
        if (source.rank != target.rank && origin->dtype != r->layout.dtype)
            source = part_dense(r->builder, &source, r->layout.dtype);
        exchange_move(&r->exchange, r->channel, &target, &source);
    }
}

static void read_origin(struct rebuilding *r)
{
    const Wire__Origin *origin = r->value->origin;
    if (r->builder->file_count == 0) {
        Wire__File *file = WIRE_NEW(r->builder->arena, wire__file);
        file->path = origin->path;
        *ARENA_APPEND(r->builder->arena, r->builder->files, r->builder->file_count) = file;
    }
    size_t effort = VISIT_EFFORT * (size_t)r->layout.placement->size;
    for (size_t i = 0; i < origin->n_spans && builder_spend(r->builder, effort); i++) {
        const Wire__Span *span = origin->spans[i];
        const struct stretch stretch = stretch_of(r, span);
        int member = first_to_need(r, &stretch);
        if (member < 0)
            continue;
        uint32_t target = r->layout.group->members.ranks[member];
        uint32_t reader = choose_reader(r, span, target);
        if (!r->only_reads && reader == target && read_in_place(r, span, &stretch, member))
            continue;
        const struct part slab = slab_of(r, span, reader);
        for (int b = 0; !r->only_reads && b < stretch.box_count; b++)
            hand_out(r, span, &stretch.boxes[b], slab);
    }
}

static void add_output(struct builder *builder, struct layout layout)
{
    layout.placement = placement_keep(builder, &layout);
    *ARENA_APPEND(&builder->plan->arena, builder->plan->outputs, builder->plan->output_count) =
        layout;
}

static void use_ranks(struct rebuilding *r, struct rank_list ranks)
{
    if (r->channel && r->channel->members.ranks == ranks.ranks)
        return;
    r->channel = channel_of(r->builder, ranks);
    for (int i = 0; i < ranks.count; i++)
        builder_rank(r->builder, ranks.ranks[i]);
}

static void copy_shard(struct rebuilding *r, int member, uint32_t holder, struct reference lookup)
{
    const struct part *target = &r->parts[member];
    const struct part source = part_of_buffer(r->builder, holder, WIRE__BUFFER__KIND__VALUE,
                                              lookup.index, r->layout.dtype, &target->view.shape);
    exchange_move(&r->exchange, r->channel, target, &source);
}

static void fill_shards(struct rebuilding *r, struct reference lookup)
{
    struct builder *builder = r->builder;
    const struct transplant *value = r->value;
    const struct placement *placement = r->layout.placement;
    use_ranks(r, value->ranks);
    r->parts = ARENA_ARRAY(builder->arena, struct part, placement->size);
    r->unserved = ARENA_ARRAY(builder->arena, int, placement->cell_count);
    r->unserved_count = 0;
    const struct part **read =
        ARENA_ARRAY(builder->arena, const struct part *, placement->cell_count);
    for (int member = 0; member < placement->size; member++) {
        if (!value->wanted[member])
            continue;
        const struct shape shape = box_shape(box_of(r, member));
        if (!r->only_reads)
            r->parts[member] =
                part_of_buffer(builder, value->group->members.ranks[member],
                               WIRE__BUFFER__KIND__OUTPUT, lookup.index, r->layout.dtype, &shape);
        int replica = replica_among(placement, value->holders, member);
        if (replica >= 0 && !r->only_reads) {
            copy_shard(r, member, value->holders[replica], lookup);
        } else if (replica < 0 && !read[placement->shards[member].cell]) {
            read[placement->shards[member].cell] = &r->parts[member];
            r->unserved[r->unserved_count++] = member;
        }
    }
    if (r->unserved_count > 0)
        read_origin(r);
    if (r->only_reads)
        return;
    for (int member = 0; member < placement->size; member++) {
        const struct part *first =
            value->wanted[member] ? read[placement->shards[member].cell] : NULL;
        if (first && first != &r->parts[member])
            exchange_relay(&r->exchange, r->channel, &r->parts[member], first);
    }
    add_output(builder, r->layout);
}

/* A placement that names members, sizes or mesh axes may not suit a group of another size. */
static const struct placement *place_anew(struct rebuilding *r)
{
    struct builder *builder = r->builder;
    const struct placement *old = r->layout.placement;
    const struct mesh *mesh = &r->layout.group->mesh;
    struct error unsuitable;
    const struct rules *rules = rules_parse(builder, r->value->placement);
    const struct placement *placement =
        rules && !rules_are_auto(rules)
            ? placement_from_rules(builder->arena, rules, &r->layout.shape, mesh, &unsuitable)
            : NULL;
    if (placement)
        return placement;
    if (old->cell_count != 1)
        return placement_auto(builder, &r->layout);
    struct rule rule = {.kind = old->cells[0].count == 1 ? RULE_ON : RULE_REPLICATE};
    return placement_from_rule(builder->arena, rule, &r->layout.shape, mesh);
}

/* The value as its holders have it, in a group of their own: a rank that is down takes no part. */
static struct tensor *held_tensor(struct rebuilding *r, const struct layout *found,
                                  struct reference lookup)
{
    struct arena *arena = r->builder->arena;
    const int *holders = r->value->holders;
    int count = 0;
    for (int member = 0; member < found->placement->size; member++)
        count += holders[member] != NO_RANK;
    uint32_t *ranks = ARENA_ARRAY(arena, uint32_t, count);
    struct placement *placement = placement_create(arena, count, found->placement->reduction);
    for (int member = 0, next = 0; next < count; member++) {
        if (holders[member] == NO_RANK)
            continue;
        ranks[next] = holders[member];
        placement->shards[next++] = found->placement->shards[member];
    }
    struct group *group = ARENA_NEW(arena, struct group);
    *group = (struct group){"", {count, ranks}, {1, {count}}, found->group->on_gpus};
    const struct layout layout = {found->dtype, found->shape, group,
                                  placement_finish(arena, placement)};
    return tensor_of_value(r->builder, &layout, lookup);
}

static void resize(struct rebuilding *r, const struct layout *found, struct reference lookup)
{
    struct builder *builder = r->builder;
    builder_use_group(builder, r->layout.group);
    r->layout.placement = place_anew(r);
    if (r->value->holders && shape_volume(&found->shape) > 0)
        tensor_keep(builder, reshard_now(builder, held_tensor(r, found, lookup), &r->layout));
    else
        add_output(builder, r->layout);
}

static struct plan *build(struct rebuilding *r, const struct transplant *values, size_t count)
{
    struct builder *builder = r->exchange.builder = r->builder;
    builder->plan->group = builder->world->group;
    builder_begin(builder, "rebuild", 0);
    for (size_t i = 0; i < count && builder_spend(builder, 0); i++) {
        struct reference lookup;
        const struct layout *found = builder_look_up(builder, values[i].name, SCOPE_JOB, &lookup);
        builder->plan->lookups[lookup.index].read = true;
        r->value = &values[i];
        r->layout = *found;
        r->layout.group = values[i].group;
        if (values[i].wanted)
            fill_shards(r, lookup);
        else
            resize(r, found, lookup);
    }
    exchange_run(&r->exchange);
    return builder_finish(builder, true);
}

struct plan *plan_transplants(const struct world *world, const struct transplant *values,
                              size_t count, const bool *readers, struct error *error)
{
    return build(&(struct rebuilding){builder_create(world, error), readers}, values, count);
}

struct plan *plan_checksums(const struct world *world, const struct transplant *values,
                            size_t count, const bool *readers, struct error *error)
{
    return build(&(struct rebuilding){builder_create(world, error), readers, .only_reads = true},
                 values, count);
}
