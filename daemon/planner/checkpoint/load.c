/* Plans the reading of a checkpoint. Every byte is read once in the whole group. */
#include <string.h>

#include "daemon/planner/checkpoint/checkpoint.h"
#include "daemon/planner/checkpoint/slabs.h"
#include "daemon/planner/fusion/finish.h"
#include "daemon/planner/graph/graph.h"
#include "daemon/planner/ops/ops.h"

enum {
    MATCH_EFFORT = 64,
    /* Tensors are read as one batch if there are at least so many, each at most so large. */
    MIN_BATCH_TENSORS = 16,
    MAX_BATCHED_BYTES = 64 << 10,
};

struct checkpoint_item {
    const Wire__Entry *entry;
    const char *name;
    enum dtype file_dtype;
    const struct rules *rules; /* NULL stands for `auto` */
    bool is_tied;              /* it has the bytes of the item before it */
    struct layout layout;
    struct placed *tensor;
};

struct loading {
    struct builder *builder;
    const Wire__Load *request;
    struct slabs slabs;
    struct exchange exchange;
    struct channel *channel;
    struct checkpoint_item *items;
    size_t count;
};

static void read_run(struct builder *builder, const struct checkpoint_item *item, int64_t start,
                     const struct part *part)
{
    int64_t offset = item->entry->offset + start * dtype_size(item->file_dtype);
    emit_file_access(builder, false, item->entry->file, offset, part);
}

static void read_in_slabs(struct loading *loading, const struct checkpoint_item *item,
                          const struct box *run)
{
    struct builder *builder = loading->builder;
    const struct layout *layout = &item->tensor->layout;
    int64_t element = max64(dtype_size(item->file_dtype), dtype_size(layout->dtype));
    int64_t start = box_start(run, &layout->shape);
    for (int64_t end = start + box_volume(run); start < end && !builder->planner->failed;) {
        const struct slab next =
            slabs_next(&loading->slabs, layout->group, &layout->shape, start, end, element);
        const struct box box = next.box;
        const struct shape shape = box_shape(&box);
        if (next.crowded)
            exchange_run(&loading->exchange);
        struct part slab = part_allocate(builder, next.rank, item->file_dtype, &shape);
        read_run(builder, item, start, &slab);
        slab = part_dense(builder, &slab, layout->dtype);
        for (int member = 0; member < layout->placement->size; member++) {
            const struct box *held = placed_box(item->tensor, member);
            const struct box common = box_intersect(held, &box);
            if (box_volume(&common) == 0)
                continue;
            const struct part target = part_slice(&item->tensor->parts[member], held, &common);
            const struct part source = part_slice(&slab, &box, &common);
            exchange_move(&loading->exchange, loading->channel, &target, &source);
        }
        start += box_volume(&box);
    }
}

static void read_in_place(struct loading *loading, const struct checkpoint_item *item,
                          const struct cell *cell, int reader)
{
    struct builder *builder = loading->builder;
    const struct part *own = &item->tensor->parts[reader];
    bool converts = item->file_dtype != own->view.dtype;
    int64_t limit = (converts ? builder->planner->scratch_bytes / 2 : MAX_FILE_STEP_BYTES) /
                    dtype_size(item->file_dtype);
    int64_t volume = box_volume(cell->box);
    for (int64_t done = 0; done < volume && !builder->planner->failed; done += limit) {
        struct part piece = *own;
        piece.view = view_flat(own->view.dtype, done, min64(limit, volume - done));
        const struct part landing =
            converts ? part_allocate(builder, own->rank, item->file_dtype, &piece.view.shape)
                     : piece;
        read_run(builder, item, box_start(cell->box, &item->layout.shape) + done, &landing);
        if (converts)
            emit_copy(builder, &piece, &landing);
    }
    loading->slabs.load[own->rank] += volume * dtype_size(item->file_dtype);
    for (int i = 0; i < cell->count; i++)
        if (cell->members[i] != reader)
            exchange_move(&loading->exchange, loading->channel,
                          &item->tensor->parts[cell->members[i]], own);
}

static void read_item(struct loading *loading, struct checkpoint_item *item)
{
    struct layout plain = item->layout;
    plain.placement = placement_without_terms(loading->builder->arena, plain.placement);
    item->tensor = placed_allocate(loading->builder, &plain);
    if (!placement_has_runs(plain.placement, &plain.shape)) {
        const struct box whole = box_whole(&plain.shape);
        read_in_slabs(loading, item, &whole);
        return;
    }
    for (int c = 0; c < plain.placement->cell_count; c++) {
        const struct cell *cell = &plain.placement->cells[c];
        int reader = slabs_idlest(&loading->slabs, plain.group, cell);
        if (reader >= 0)
            read_in_place(loading, item, cell, reader);
        else
            read_in_slabs(loading, item, cell->box);
    }
}

static int64_t file_bytes(const struct checkpoint_item *item)
{
    return shape_bytes(&item->layout.shape, item->file_dtype);
}

/* Counts the items from `first` on that are small, replicated, and side by side in their file. */
static size_t batch_length(const struct loading *loading, size_t first, int64_t *bytes)
{
    const Wire__Entry *start = loading->items[first].entry;
    size_t end = first;
    for (*bytes = 0; end < loading->count; *bytes += file_bytes(&loading->items[end++])) {
        const struct checkpoint_item *item = &loading->items[end];
        const struct placement *placement = item->layout.placement;
        if (item->is_tied || placement->cell_count != 1 || placement->reduction != REDUCTION_NONE ||
            placement->cells[0].count < placement->size || item->entry->file != start->file ||
            item->entry->offset != start->offset + *bytes ||
            *bytes % dtype_size(item->file_dtype) != 0 || file_bytes(item) > MAX_BATCHED_BYTES ||
            *bytes + file_bytes(item) > loading->builder->planner->scratch_bytes / 2)
            break;
    }
    return end - first;
}

/* Reads the items on one rank and sends them in one broadcast, not in a message for each. Each item
 * still has a read of its own, and so a checksum that its neighbours cannot spoil. */
static void read_batch(struct loading *loading, struct checkpoint_item *items, size_t count,
                       int64_t bytes)
{
    struct builder *builder = loading->builder;
    struct layout layout = {DTYPE_U8, {1, {bytes}}, builder->planner->plan->group};
    int reader = slabs_idlest(&loading->slabs, layout.group, NULL);
    layout.placement =
        placement_by_rule(builder->planner, &layout, (struct rule){RULE_ON, .index = reader});
    const struct placed *batch = placed_allocate(builder, &layout);
    for (const struct checkpoint_item *item = items; item < items + count; item++) {
        struct part piece = batch->parts[reader];
        piece.view =
            view_flat(DTYPE_U8, item->entry->offset - items->entry->offset, file_bytes(item));
        read_run(builder, item, 0, &piece);
    }
    loading->slabs.load[batch->parts[reader].rank] += bytes;
    layout.placement = placement_replicated(builder->planner, &layout);
    batch = reshard_now(builder, batch, &layout);
    for (struct checkpoint_item *item = items; item < items + count && !builder->planner->failed;
         item++) {
        item->tensor = placed_allocate(builder, &item->layout);
        for (int member = 0; member < layout.placement->size; member++) {
            struct part source = batch->parts[member];
            source.view = view_dense(item->file_dtype, &item->layout.shape);
            source.view.offset =
                (item->entry->offset - items->entry->offset) / dtype_size(item->file_dtype);
            emit_copy(builder, &item->tensor->parts[member], &source);
        }
    }
}

/* Batches are read first. Later, their launches would make ranks wait for others' large reads. */
static bool read_items(struct loading *loading)
{
    struct builder *builder = loading->builder;
    struct checkpoint_item *items = loading->items;
    for (size_t i = 0, count; i < loading->count && !builder->planner->failed;
         i += count ? count : 1) {
        int64_t bytes;
        count = batch_length(loading, i, &bytes);
        if (count >= MIN_BATCH_TENSORS)
            read_batch(loading, &items[i], count, bytes);
    }
    for (size_t i = 0; i < loading->count && !builder->planner->failed; i++) {
        if (!items[i].tensor && !items[i].is_tied)
            read_item(loading, &items[i]);
        if (builder->planner->failed)
            return fail_within(builder->planner->error, "\"%.200s\"", items[i].name);
    }
    exchange_run(&loading->exchange);
    return !builder->planner->failed;
}

/* Counts a pattern's plain characters. Of two patterns that match, the one with more wins. */
static size_t specificity(const char *pattern)
{
    size_t count = 0;
    for (; *pattern; pattern++)
        count += *pattern != '*' && *pattern != '?';
    return count;
}

/* A pattern may match an item's name in the file, or that name with the load's prefix. */
static bool item_matches(const char *pattern, const struct checkpoint_item *item)
{
    return name_matches(pattern, item->entry->name) ||
           (strcmp(item->name, item->entry->name) != 0 && name_matches(pattern, item->name));
}

static bool matches_nothing(const char *flag, const char *pattern, const Wire__Manifest *manifest,
                            struct error *error)
{
    struct suggestion suggestion = {.wanted = pattern};
    for (size_t i = 0; i < manifest->n_entries; i++)
        suggestion_offer(&suggestion, manifest->entries[i]->name);
    error_set(error, ERROR_NOT_FOUND, "%s \"%.200s\" matches none of the tensors to load", flag,
              pattern);
    if (!suggestion.best && manifest->n_entries > 0)
        error_set(error, error->code, "%s (the first in the checkpoint is \"%.200s\")",
                  error->message, manifest->entries[0]->name);
    return suggestion_fail(&suggestion, error);
}

static bool select_items(struct loading *loading, const Wire__Manifest *manifest)
{
    struct builder *builder = loading->builder;
    const Wire__Load *request = loading->request;
    bool *used = ARENA_ARRAY(builder->arena, bool, request->n_only);
    for (size_t i = 0; i < manifest->n_entries; i++) {
        struct checkpoint_item item = {.entry = manifest->entries[i]};
        item.name = arena_format(builder->arena, "%s%s", request->prefix, item.entry->name);
        bool wanted = request->n_only == 0;
        if (!planner_spend(builder->planner, MATCH_EFFORT * request->n_only))
            return false;
        for (size_t p = 0; p < request->n_only; p++)
            if (item_matches(request->only[p], &item))
                wanted = used[p] = true;
        if (!wanted)
            continue;
        if (*item.entry->obstacle)
            return fail(builder->planner->error, ERROR_INVALID,
                        "%s: tensor \"%.200s\" cannot be loaded: %s; select the others with --only",
                        request->path, item.entry->name, item.entry->obstacle);
        if (!name_check(item.name, "a tensor", builder->planner->error) ||
            !wire_read_type(item.entry->type, &item.file_dtype, &item.layout.shape,
                            builder->planner->error))
            return false;
        item.layout.dtype = item.file_dtype;
        item.layout.group = builder->planner->plan->group;
        *ARENA_APPEND(builder->arena, loading->items, loading->count) = item;
    }
    for (size_t p = 0; p < request->n_only; p++)
        if (!used[p])
            return matches_nothing("--only", request->only[p], manifest, builder->planner->error);
    return true;
}

static bool choose_rules(struct loading *loading, const Wire__Manifest *manifest)
{
    struct builder *builder = loading->builder;
    size_t *best = ARENA_ARRAY(builder->arena, size_t, loading->count);
    for (size_t p = 0; p < loading->request->n_places; p++) {
        const Wire__Place *place = loading->request->places[p];
        const struct rules *rules = rules_parse(builder->planner, all_ops, place->placement);
        if (!rules || !planner_spend(builder->planner, MATCH_EFFORT * loading->count))
            return false;
        bool used = false;
        for (size_t i = 0; i < loading->count; i++) {
            if (!item_matches(place->pattern, &loading->items[i]))
                continue;
            used = true;
            if (specificity(place->pattern) >= best[i]) {
                best[i] = specificity(place->pattern);
                loading->items[i].rules = rules_are_auto(rules) ? NULL : rules;
            }
        }
        if (!used)
            return matches_nothing("--place", place->pattern, manifest, builder->planner->error);
    }
    return true;
}

static bool choose_dtype(struct loading *loading)
{
    const char *name = loading->request->dtype;
    enum dtype dtype = DTYPE_F32;
    if (*name && (!dtype_parse(name, &dtype) || !dtype_is_float(dtype)))
        return fail(loading->builder->planner->error, ERROR_INVALID,
                    "--dtype converts the floating tensors, to f64, f32, bf16 or f16; not to "
                    "\"%.40s\"",
                    name);
    for (size_t i = 0; *name && i < loading->count; i++)
        if (dtype_is_float(loading->items[i].file_dtype) ||
            dtype_is_float8(loading->items[i].file_dtype))
            loading->items[i].layout.dtype = dtype;
    return true;
}

/* Items that have rules are placed first, so that `auto` sees what room they leave. */
static bool place_items(struct loading *loading)
{
    struct builder *builder = loading->builder;
    for (size_t i = 0; i < loading->count; i++) {
        struct checkpoint_item *item = &loading->items[i];
        if (item->rules && !layout_place(builder->planner, &item->layout, item->rules))
            return fail_within(builder->planner->error, "\"%.200s\"", item->name);
        if (item->rules)
            layout_promise(builder->planner, &item->layout);
    }
    struct layout **rest = ARENA_ARRAY(builder->arena, struct layout *, loading->count);
    size_t count = 0;
    for (size_t i = 0; i < loading->count; i++)
        if (!loading->items[i].rules)
            rest[count++] = &loading->items[i].layout;
    layouts_place_auto(builder->planner, rest, count);
    return !builder->planner->failed;
}

static bool is_tied(const struct checkpoint_item *a, const struct checkpoint_item *b)
{
    return a->entry->file == b->entry->file && a->entry->offset == b->entry->offset &&
           a->file_dtype == b->file_dtype && shape_equal(&a->layout.shape, &b->layout.shape);
}

static bool build(struct loading *loading, const Wire__Manifest *manifest)
{
    struct builder *builder = loading->builder;
    if (!select_items(loading, manifest) || !choose_rules(loading, manifest) ||
        !choose_dtype(loading) || !place_items(loading))
        return false;
    struct checkpoint_item *items = loading->items;
    size_t count = loading->count;
    for (size_t i = 1; i < count; i++)
        items[i].is_tied = is_tied(&items[i - 1], &items[i]);
    if (!read_items(loading))
        return false;
    /* A tied weight comes from its twin, and shares that value if they are placed alike. */
    struct placed *twin = NULL;
    builder->planner->plan->places =
        ARENA_ARRAY(&builder->planner->plan->arena, struct file_place, count);
    for (size_t i = 0; i < count && planner_spend(builder->planner, 0); i++) {
        twin = items[i].tensor ? items[i].tensor : twin;
        twin = reshard_now(builder, twin, &items[i].layout);
        builder->planner->plan->places[i] =
            (struct file_place){items[i].entry->file, items[i].entry->offset, items[i].file_dtype};
        struct reference old;
        planner_look_up(builder->planner, items[i].name, SCOPE_STORED, &old);
        plan_add_write(builder->planner->plan, items[i].name, SCOPE_STORED,
                       placed_output(builder, twin));
    }
    return true;
}

struct plan *plan_load(const struct world *world, const Wire__Load *load,
                       const Wire__Manifest *manifest, const bool *readers, struct error *error)
{
    struct builder *builder = builder_create(world, error);
    const struct group *group = builder->planner->plan->group = world->group;
    planner_use_group(builder->planner, group);
    builder_begin(builder, "load", 0);
    builder->files = manifest->files;
    builder->file_count = manifest->n_files;
    struct loading loading = {
        .builder = builder,
        .request = load,
        .slabs = slabs_create(builder, readers),
        .exchange = {.builder = builder},
        .channel = channel_of(builder, group->members),
    };
    return builder_finish(builder, build(&loading, manifest));
}
