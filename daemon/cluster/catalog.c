/* Values on the agents, the memory that they take, and the names that point to them. */
#include <stdlib.h>
#include <string.h>

#include "daemon/cluster/job.h"

static uint64_t mix(uint64_t hash, int64_t word)
{
    hash = (hash ^ (uint64_t)word) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

/* Never 0, which stands for no value. */
uint64_t layout_fingerprint(const struct layout *layout)
{
    const struct placement *placement = layout->placement;
    uint64_t hash = mix(mix(group_entry_of(layout->group)->id, 1), layout->dtype);
    hash = mix(mix(hash, layout->shape.dims), placement->reduction);
    hash = mix(hash, layout->rounding);
    for (const char *c = placement->text; *c; c++)
        hash = mix(hash, *c);
    for (int member = 0; member < placement->size; member++) {
        const struct shard *shard = &placement->shards[member];
        hash = mix(mix(hash, shard->term), shard->box.absent);
        for (int d = 0; d < layout->shape.dims; d++)
            hash = mix(mix(mix(hash, layout->shape.extent[d]), shard->box.offset[d]),
                       shard->box.extent[d]);
    }
    return hash | 1;
}

struct resident *resident_create(struct cluster *cluster, const struct layout *layout)
{
    struct resident *resident = heap_allocate(1, sizeof *resident);
    resident->layout = *layout;
    resident->layout.placement = placement_copy(&resident->arena, layout->placement);
    resident->id = cluster->next_id++;
    resident->fingerprint = layout_fingerprint(layout);
    resident->references = 1;
    resident->shards = ARENA_ARRAY(&resident->arena, struct shard_state, layout->placement->size);
    struct group_entry *group = group_entry_of(layout->group);
    group->references++;
    group->resident_count++;
    for (int member = 0; member < layout->placement->size; member++)
        cluster->ranks[layout->group->members.ranks[member]]->memory_used +=
            layout_shard_bytes(layout, member);
    DL_APPEND(cluster->residents, resident);
    return resident;
}

struct resident *resident_hold(struct resident *resident)
{
    if (resident)
        resident->references++;
    return resident;
}

void resident_release(struct cluster *cluster, struct resident *resident)
{
    if (!resident || --resident->references > 0)
        return;
    const struct layout *layout = &resident->layout;
    for (int member = 0; member < layout->placement->size; member++) {
        struct rank *rank = cluster->ranks[layout->group->members.ranks[member]];
        int64_t bytes = layout_shard_bytes(layout, member);
        resident_release(cluster, resident->shards[member].stray);
        if (bytes == 0 || resident->shards[member].is_missing)
            continue;
        rank->memory_used -= bytes;
        *ARENA_APPEND(cluster->arena, rank->to_free, rank->free_count) = resident->id;
    }
    cluster->has_frees = cluster->queue_changed = true;
    struct group_entry *group = group_entry_of(layout->group);
    group->resident_count--;
    group_release(group);
    DL_DELETE(cluster->residents, resident);
    arena_free(&resident->arena);
    free(resident->packed_origins.data);
    free(resident->rebuild.trouble);
    free(resident);
}

bool resident_is_on(const struct resident *resident, const struct rank *rank)
{
    const struct group *group = resident->layout.group;
    return rank_set_has(&group_entry_of(group)->ranks, rank->number) &&
           layout_shard_bytes(&resident->layout, group_member_of(group, rank->number)) > 0;
}

struct name_entry *name_find(struct name_entry *table, const char *name)
{
    struct name_entry *entry;
    HASH_FIND_STR(table, name, entry);
    return entry;
}

struct name_entry *name_add(struct name_entry **table, const char *name)
{
    struct name_entry *entry = name_find(*table, name);
    if (entry)
        return entry;
    size_t length = strlen(name);
    entry = heap_allocate(1, sizeof *entry + length + 1);
    entry->table = table;
    memcpy(entry->name, name, length + 1);
    HASH_ADD_KEYPTR(hh, *table, entry->name, length, entry);
    return entry;
}

void name_commit(struct cluster *cluster, struct name_entry *entry, struct resident *value)
{
    struct resident *old = entry->committed;
    entry->committed = resident_hold(value);
    if (!entry->writer)
        entry->latest = value;
    resident_release(cluster, old);
}

void name_tidy(struct name_entry *entry)
{
    if (entry->committed || entry->pending > 0 || entry->promised)
        return;
    HASH_DEL(*entry->table, entry);
    free(entry);
}

void names_clear(struct cluster *cluster, struct name_entry **table)
{
    struct name_entry *entry = *table;
    HASH_CLEAR(hh, *table);
    while (entry) {
        struct name_entry *next = entry->hh.next;
        resident_release(cluster, entry->committed);
        free(entry);
        entry = next;
    }
}

void names_suggest(struct name_entry *table, struct suggestion *suggestion)
{
    for (const struct name_entry *entry = table; entry; entry = entry->hh.next)
        if (entry->latest)
            suggestion_offer(suggestion, entry->name);
}

static int compare_entries(const void *left, const void *right, void *stored)
{
    const struct name_entry *a = *(struct name_entry *const *)left;
    const struct name_entry *b = *(struct name_entry *const *)right;
    int order = strverscmp(a->name, b->name);
    return order ? order : (a->table == stored) - (b->table == stored);
}

void names_sort(struct cluster *cluster, struct name_entry **entries, size_t *count)
{
    if (*count == 0)
        return;
    qsort_r(entries, *count, sizeof *entries, compare_entries, &cluster->stored);
    size_t distinct = 1;
    for (size_t i = 1; i < *count; i++)
        if (entries[i] != entries[distinct - 1])
            entries[distinct++] = entries[i];
    *count = distinct;
}

static bool has_value(const struct selection *selection, const struct name_entry *entry)
{
    return entry && (selection->latest ? entry->latest : entry->committed);
}

/* A kept tensor hides a stored one of the same name. */
static struct name_entry *visible(struct cluster *cluster, const struct selection *selection,
                                  const char *name)
{
    struct name_entry *entry = name_find(selection->kept, name);
    if (!has_value(selection, entry))
        entry = name_find(cluster->stored, name);
    return has_value(selection, entry) ? entry : NULL;
}

struct selected {
    struct name_entry **entries;
    size_t count;
};

static size_t add_matches(struct cluster *cluster, const struct selection *selection,
                          const char *glob, struct selected *selected)
{
    size_t before = selected->count;
    struct name_entry *const tables[] = {selection->kept, cluster->stored};
    for (size_t t = 0; t < COUNT_OF(tables); t++)
        for (struct name_entry *entry = tables[t]; entry; entry = entry->hh.next)
            if (name_matches(glob, entry->name) &&
                (selection->with_hidden ? has_value(selection, entry)
                                        : visible(cluster, selection, entry->name) == entry))
                *ARENA_APPEND(cluster->arena, selected->entries, selected->count) = entry;
    size_t added = selected->count - before;
    if (added > 0)
        names_sort(cluster, selected->entries + before, &added);
    return added;
}

bool selection_is_glob(const struct selection *selection, const char *pattern)
{
    return !selection->literal && strpbrk(pattern, "*?[");
}

struct name_entry **names_select(struct cluster *cluster, const struct selection *selection,
                                 size_t *count, struct error *error)
{
    struct selected selected = {0};
    if (selection->count == 0)
        add_matches(cluster, selection, "*", &selected);
    for (size_t i = 0; i < selection->count; i++) {
        const char *pattern = selection->patterns[i];
        struct name_entry *exact = visible(cluster, selection, pattern);
        bool is_glob = selection_is_glob(selection, pattern);
        if (exact)
            *ARENA_APPEND(cluster->arena, selected.entries, selected.count) = exact;
        if (exact || (is_glob && add_matches(cluster, selection, pattern, &selected) > 0) ||
            (selection->may_miss && !selection->literal))
            continue;
        struct suggestion suggestion = {.wanted = pattern};
        names_suggest(selection->kept, &suggestion);
        names_suggest(cluster->stored, &suggestion);
        error_set(error, ERROR_NOT_FOUND, "there is no tensor %s\"%s\"", is_glob ? "matching " : "",
                  pattern);
        suggestion_fail(&suggestion, error);
        return NULL;
    }
    *count = selected.count;
    return selected.entries ? selected.entries : ARENA_NEW(cluster->arena, struct name_entry *);
}
