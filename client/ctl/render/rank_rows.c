#include "client/ctl/render/rank_rows.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/render/info.h"

enum {
    NEARLY_FULL_PERCENT = 90,
    /* Ranks count as having failed together within this time, or within a tenth of their age. */
    SAME_MOMENT_MS = 2000,
    MAX_SUFFIX_DIGITS = 9,
    NODES_CHARACTERS = 22,
};

struct fold {
    const tshard_rank_info *first;
    struct numbers ranks;
    struct words nodes, devices;
    int64_t used, limit;
    double fullest;
};

static double percent_full(const tshard_rank_info *rank)
{
    return rank->memory_limit ? 100 * (double)rank->memory_used / (double)rank->memory_limit : 0;
}

static bool is_nearly_full(const tshard_rank_info *rank)
{
    return percent_full(rank) > NEARLY_FULL_PERCENT;
}

static bool has_age(const tshard_rank_info *rank)
{
    return !rank_is_ready(rank) || rank->drained;
}

static bool are_alike(const tshard_rank_info *a, const tshard_rank_info *b)
{
    int64_t apart_ms = has_age(a) ? llabs(a->state_age_ms - b->state_age_ms) : 0;
    if (strcmp(a->reason, b->reason) != 0 || a->drained != b->drained ||
        (apart_ms > SAME_MOMENT_MS && apart_ms > a->state_age_ms / 10))
        return false;
    /* Devices of one model differ a little in the memory that they offer. */
    return !rank_is_ready(a) || (strncmp(a->device, b->device, strcspn(a->device, ":") + 1) == 0 &&
                                 is_nearly_full(a) == is_nearly_full(b) &&
                                 llabs(a->memory_limit - b->memory_limit) <= a->memory_limit / 20);
}

static void fold_add(struct arena *arena, struct fold *fold, const tshard_rank_info *rank)
{
    numbers_add(arena, &fold->ranks, rank->rank);
    words_add(arena, &fold->nodes, rank->node);
    words_add(arena, &fold->devices, rank->device);
    if (__builtin_add_overflow(fold->limit, rank->memory_limit, &fold->limit))
        fold->limit = INT64_MAX;
    fold->used += rank->memory_used;
    fold->fullest = percent_full(rank) > fold->fullest ? percent_full(rank) : fold->fullest;
}

static int urgency(const struct fold *fold)
{
    if (!rank_is_ready(fold->first))
        return !fold->first->drained;
    return is_nearly_full(fold->first) ? 2 : fold->first->drained;
}

static int compare_folds(const void *left, const void *right)
{
    const struct fold *a = left;
    const struct fold *b = right;
    if (urgency(a) != urgency(b))
        return urgency(b) - urgency(a);
    return a->ranks.count != b->ranks.count ? (int)b->ranks.count - (int)a->ranks.count
                                            : (int)a->first->rank - (int)b->first->rank;
}

struct folds folds_make(struct arena *arena, const tshard_cluster_info *cluster, bool ready,
                        bool whole)
{
    struct folds folds = {ARENA_ARRAY(arena, struct fold, cluster->rank_count)};
    for (size_t i = 0; i < cluster->rank_count; i++) {
        const tshard_rank_info *rank = cluster->ranks[i];
        if (rank_is_ready(rank) != ready)
            continue;
        size_t slot = whole ? folds.count : 0;
        while (slot < folds.count && !are_alike(folds.items[slot].first, rank))
            slot++;
        if (slot == folds.count)
            folds.items[folds.count++].first = rank;
        fold_add(arena, &folds.items[slot], rank);
    }
    if (!whole)
        qsort(folds.items, folds.count, sizeof *folds.items, compare_folds);
    return folds;
}

/* Returns the length of a name without the number that ends it. */
static size_t stem_length(const char *name)
{
    size_t length = strlen(name), stem = length;
    while (stem > 0 && length - stem < MAX_SUFFIX_DIGITS && isdigit((unsigned char)name[stem - 1]))
        stem--;
    return stem;
}

/* Returns "00-06,08" for gpu00 to gpu06 and gpu08, or NULL unless only their numbers differ. */
static const char *suffix_ranges(struct arena *arena, struct words names)
{
    size_t stem = stem_length(names.items[0]);
    const char *text = "";
    long previous = -2;
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (stem_length(name) != stem || !name[stem] || strncmp(name, names.items[0], stem) != 0)
            return NULL;
        long number = strtol(name + stem, NULL, 10);
        bool follows = number == previous + 1;
        bool is_followed = i + 1 < names.count && stem_length(names.items[i + 1]) == stem &&
                           strtol(names.items[i + 1] + stem, NULL, 10) == number + 1;
        if (!follows || !is_followed)
            text = arena_format(arena, "%s%s%s", text, follows ? "-" : i ? "," : "", name + stem);
        previous = number;
    }
    return text;
}

/* Writes "gpu07", "gpu[00-06,08]" or "63 nodes". */
static const char *nodes_text(struct arena *arena, struct words nodes)
{
    words_sort_unique(&nodes);
    if (nodes.count == 1)
        return nodes.items[0];
    const char *ranges = suffix_ranges(arena, nodes);
    const char *text = ranges ? arena_format(arena, "%.*s[%s]", (int)stem_length(nodes.items[0]),
                                             nodes.items[0], ranges)
                              : arena_format(arena, "%s,%s", nodes.items[0], nodes.items[1]);
    return (ranges || nodes.count == 2) && strlen(text) <= NODES_CHARACTERS
               ? text
               : count_text(arena, (int64_t)nodes.count, "node");
}

/* Writes "cpu" or "cuda:0-7". */
static const char *devices_text(struct arena *arena, struct words devices)
{
    words_sort_unique(&devices);
    if (devices.count == 1)
        return devices.items[0];
    const char *ranges = suffix_ranges(arena, devices);
    return ranges ? arena_format(arena, "%.*s%s", (int)stem_length(devices.items[0]),
                                 devices.items[0], ranges)
                  : "several";
}

static void add_whereabouts(struct table *table, const struct fold *fold, bool whole)
{
    struct arena *arena = table->arena;
    table_add(table, ranges_brief(arena, fold->ranks.items, fold->ranks.count));
    table_add(table, whole ? fold->first->name : "");
    table_add(table, nodes_text(arena, fold->nodes));
    table_add(table, devices_text(arena, fold->devices));
    table_add(table, whole ? arena_format(arena, "%" PRId64, fold->first->pid) : "");
}

struct table table_of_ready(struct arena *arena, struct folds folds, bool whole)
{
    struct table table =
        table_create(arena, "RANKS|NAME|NODE|DEVICE|>PID|STATE|>USED|>MEMORY|>FULLEST");
    for (const struct fold *fold = folds.items; fold < folds.items + folds.count; fold++) {
        const tshard_rank_info *rank = fold->first;
        add_whereabouts(&table, fold, whole);
        if (rank->drained)
            table_add_in(
                &table, COLOUR_WARNING,
                arena_format(arena, "drained %s", milliseconds_text(rank->state_age_ms).text));
        else
            table_add_in(&table, COLOUR_GOOD, rank->spare ? "spare" : rank->state);
        table_add_size(&table, fold->used);
        table_add_size(&table, fold->limit);
        table_add_in(&table, is_nearly_full(rank) ? COLOUR_WARNING : COLOUR_NONE,
                     arena_format(arena, "%.0f%%", fold->fullest));
    }
    return table;
}

struct table table_of_down(struct arena *arena, struct folds folds, bool whole)
{
    struct table table = table_create(arena, "RANKS|NAME|NODE|DEVICE|>PID|STATE|>FOR|REASON");
    for (const struct fold *fold = folds.items; fold < folds.items + folds.count; fold++) {
        const tshard_rank_info *rank = fold->first;
        add_whereabouts(&table, fold, whole);
        table_add_in(&table, state_colour(rank->state), rank->state);
        table_add(&table, milliseconds_text(rank->state_age_ms).text);
        table_add(&table,
                  arena_format(arena, "%s%s", rank->reason, rank->drained ? " (drained)" : ""));
    }
    return table;
}

static int compare_ranks(const void *left, const void *right)
{
    return (int)*(const uint32_t *)left - (int)*(const uint32_t *)right;
}

const char *folds_rest_text(struct arena *arena, struct folds folds, size_t first)
{
    struct numbers ranks = {0};
    for (size_t i = first; i < folds.count; i++)
        for (size_t k = 0; k < folds.items[i].ranks.count; k++)
            numbers_add(arena, &ranks, folds.items[i].ranks.items[k]);
    if (ranks.count > 1)
        qsort(ranks.items, ranks.count, sizeof *ranks.items, compare_ranks);
    return arena_format(arena, "rank%s %s", ranks.count == 1 ? "" : "s",
                        ranges_brief(arena, ranks.items, ranks.count));
}
