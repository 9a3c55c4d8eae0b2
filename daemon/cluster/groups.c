/* Groups never change: the automatic `default` is replaced by a new one when the ranks do. */
#include <stdlib.h>
#include <string.h>

#include "daemon/cluster/repair.h"

struct group_entry *group_entry_of(const struct group *group)
{
    return (struct group_entry *)group;
}

void group_release(struct group_entry *group)
{
    if (!group || --group->references > 0)
        return;
    arena_free(&group->arena);
    free(group);
}

static struct group_entry *named(struct cluster *cluster, const char *name)
{
    struct group_entry *group = cluster->groups;
    while (group && strcmp(group->group.name, name) != 0)
        group = group->next;
    return group;
}

static void unname(struct cluster *cluster, struct group_entry *group)
{
    DL_DELETE(cluster->groups, group);
    cluster->generation++;
    cluster->journal.members = SAVING_DUE;
    group_release(group);
}

static void give_name(struct cluster *cluster, struct group_entry *group, const char *name)
{
    group->group.name = arena_string(&group->arena, name);
    DL_APPEND(cluster->groups, group);
    cluster->generation++;
    cluster->journal.members = SAVING_DUE;
}

static bool check_ranks(struct cluster *cluster, const uint32_t *ranks, size_t count,
                        struct rank_set *set, struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        if (ranks[i] >= MAX_RANKS || !cluster->ranks[ranks[i]])
            return fail(error, ERROR_NOT_FOUND, "there is no rank %u; status lists the ranks",
                        ranks[i]);
        if (rank_set_has(set, ranks[i]))
            return fail(error, ERROR_INVALID, "rank %u is listed twice", ranks[i]);
        rank_set_add(set, ranks[i]);
        const struct rank *first = cluster->ranks[ranks[0]];
        if (rank_is_gpu(cluster->ranks[ranks[i]]) != rank_is_gpu(first))
            return fail(error, ERROR_INVALID, "a group has one back end, but %s and %s differ",
                        rank_label(first).text, rank_label(cluster->ranks[ranks[i]]).text);
    }
    return count > 0 || fail(error, ERROR_INVALID, "a group needs at least one rank");
}

struct group_entry *group_of_ranks(struct cluster *cluster, const uint32_t *ranks, size_t count,
                                   struct error *error)
{
    struct rank_set set = {0};
    if (!check_ranks(cluster, ranks, count, &set, error))
        return NULL;
    struct group_entry *entry = heap_allocate(1, sizeof *entry);
    entry->id = cluster->next_id++;
    entry->ranks = set;
    entry->references = 1;
    entry->group = (struct group){
        .name = "",
        .members = {(int)count, arena_copy(&entry->arena, ranks, count * sizeof *ranks)},
        .mesh = {1, {(int)count}},
        .on_gpus = rank_is_gpu(cluster->ranks[ranks[0]]),
    };
    entry->full = entry->group.members;
    entry->full_mesh = entry->group.mesh;
    return entry;
}

/* The ready ranks of one back end that are in service, in the event's arena. */
static uint32_t *ready_ranks(struct cluster *cluster, bool gpus, size_t *count)
{
    uint32_t *ranks = ARENA_ARRAY(cluster->arena, uint32_t, cluster->rank_count);
    *count = 0;
    for (int number = 0; number < cluster->rank_count; number++) {
        const struct rank *rank = cluster->ranks[number];
        if (rank && rank->peer && !rank->role.spare && !rank->role.drained &&
            rank_is_gpu(rank) == gpus)
            ranks[(*count)++] = number;
    }
    return ranks;
}

void groups_refresh_default(struct cluster *cluster)
{
    struct group_entry *old = cluster->default_is_stale ? named(cluster, "default") : NULL;
    /* It would take in ranks whose roles are about to change. */
    if (cluster->node_job && cluster->node_job->run)
        return;
    /* After a restart, it must not shrink to the ranks that were first to reconnect. */
    if (!cluster->default_is_stale || (old && (!old->automatic || old->resident_count > 0 ||
                                               old->job_count > 0 || cluster->awaited_until)))
        return;
    cluster->default_is_stale = false;
    size_t count;
    const uint32_t *ranks = ready_ranks(cluster, true, &count);
    if (count == 0)
        ranks = ready_ranks(cluster, false, &count);
    if (old && (size_t)old->group.members.count == count &&
        memcmp(old->group.members.ranks, ranks, count * sizeof *ranks) == 0)
        return;
    if (old)
        unname(cluster, old);
    struct error none;
    struct group_entry *group = group_of_ranks(cluster, ranks, count, &none);
    if (group) {
        group->automatic = true;
        give_name(cluster, group, "default");
    }
}

struct group_entry *group_find(struct cluster *cluster, const char *name, struct error *error)
{
    struct group_entry *group = named(cluster, name);
    if (group)
        return group;
    if (strcmp(name, "default") == 0) {
        error_set(error, ERROR_UNAVAILABLE,
                  "no rank is ready; start a tshard-agent for each device");
        return NULL;
    }
    struct suggestion suggestion = {.wanted = name};
    DL_FOREACH (cluster->groups, group)
        suggestion_offer(&suggestion, group->group.name);
    error_set(error, ERROR_NOT_FOUND, "there is no group \"%s\"", name);
    suggestion_fail(&suggestion, error);
    return NULL;
}

struct candidate {
    uint32_t rank;
    int node, node_size, groups;
    int64_t node_groups;
};

/* Larger nodes first; among equals, and within a node, those that fewer groups use. */
static int compare_candidates(const void *left, const void *right)
{
    const struct candidate *a = left;
    const struct candidate *b = right;
    const int64_t differences[] = {b->node_size - a->node_size, a->node_groups - b->node_groups,
                                   a->node - b->node, a->groups - b->groups,
                                   (int64_t)a->rank - b->rank};
    for (size_t i = 0; i < COUNT_OF(differences); i++)
        if (differences[i] != 0)
            return differences[i] < 0 ? -1 : 1;
    return 0;
}

static int compare_ranks(const void *left, const void *right, void *facts)
{
    uint32_t a = *(const uint32_t *)left;
    uint32_t b = *(const uint32_t *)right;
    int by_node = ((struct rank_facts *)facts)[a].node - ((struct rank_facts *)facts)[b].node;
    return by_node ? by_node : (int)a - (int)b;
}

static struct candidate *rank_candidates(struct cluster *cluster, const uint32_t *ranks,
                                         size_t count, uint32_t wanted)
{
    struct candidate *candidates = ARENA_ARRAY(cluster->arena, struct candidate, count);
    for (size_t i = 0; i < count; i++) {
        candidates[i] = (struct candidate){.rank = ranks[i], .node = cluster->facts[ranks[i]].node};
        for (const struct group_entry *group = cluster->groups; group; group = group->next)
            candidates[i].groups += !group->automatic && rank_set_has(&group->ranks, ranks[i]);
    }
    for (size_t i = 0; i < count; i++) {
        int64_t groups = 0;
        int size = 0;
        for (size_t j = 0; j < count; j++) {
            size += candidates[j].node == candidates[i].node;
            groups += candidates[j].node == candidates[i].node ? candidates[j].groups : 0;
        }
        /* Nodes that can hold the whole group are equally good. */
        candidates[i].node_size = (int)min64(size, wanted);
        candidates[i].node_groups = groups * MAX_RANKS / max64(size, 1);
    }
    qsort(candidates, count, sizeof *candidates, compare_candidates);
    return candidates;
}

/* On the fewest nodes, and with each node's ranks together. */
static const uint32_t *pick_ranks(struct cluster *cluster, uint32_t wanted, struct error *error)
{
    size_t gpus;
    size_t cpus;
    uint32_t *gpu_ranks = ready_ranks(cluster, true, &gpus);
    uint32_t *cpu_ranks = ready_ranks(cluster, false, &cpus);
    if (gpus < wanted && cpus < wanted) {
        error_set(error, ERROR_UNAVAILABLE,
                  "%u ranks are wanted, but only %ld of one back end are ready", wanted,
                  max64((int64_t)gpus, (int64_t)cpus));
        return NULL;
    }
    uint32_t *ranks = gpus >= wanted ? gpu_ranks : cpu_ranks;
    const struct candidate *candidates =
        rank_candidates(cluster, ranks, gpus >= wanted ? gpus : cpus, wanted);
    for (uint32_t i = 0; i < wanted; i++)
        ranks[i] = candidates[i].rank;
    qsort_r(ranks, wanted, sizeof *ranks, compare_ranks, cluster->facts);
    return ranks;
}

bool mesh_read(const Wire__GroupCreate *request, size_t count, struct mesh *mesh,
               struct error *error)
{
    *mesh = (struct mesh){1, {(int)count}};
    if (request->n_mesh > MAX_MESH_AXES)
        return fail(error, ERROR_INVALID, "a mesh has at most %d axes", MAX_MESH_AXES);
    double size = request->n_mesh ? 1 : (double)count;
    for (size_t axis = 0; axis < request->n_mesh; axis++) {
        mesh->axes = (int)axis + 1;
        mesh->extent[axis] = (int)min64(request->mesh[axis], MAX_RANKS);
        size *= request->mesh[axis];
    }
    return size == (double)count ||
           fail(error, ERROR_INVALID, "the mesh has %.0f places, but the group has %zu ranks", size,
                count);
}

static bool check_unused(const struct group_entry *group, struct error *error)
{
    if (group->resident_count > 0)
        return fail(
            error, ERROR_INVALID,
            "group \"%s\" still holds %d tensor%s (stored, kept, or a job's result); delete "
            "or move those first",
            group->group.name, group->resident_count, group->resident_count == 1 ? "" : "s");
    return group->references == 1 ||
           fail(error, ERROR_BUSY, "a job is using group \"%s\"; wait for it, or cancel it",
                group->group.name);
}

static bool check_in_service(const struct cluster *cluster, const struct group_entry *group,
                             struct error *error)
{
    const struct rank_set fence = node_fence(cluster);
    for (int member = 0; member < group->group.members.count; member++) {
        const struct rank *rank = cluster->ranks[group->group.members.ranks[member]];
        if (rank->role.drained)
            return fail(error, ERROR_INVALID, "%s is drained; undrain its node first",
                        rank_label(rank).text);
        if (rank_set_has(&fence, rank->number))
            return fail(error, ERROR_BUSY, "%s is taking part in a change to a node; try again",
                        rank_label(rank).text);
    }
    return true;
}

struct group_entry *group_create(struct cluster *cluster, const Wire__GroupCreate *request,
                                 struct error *error)
{
    struct group_entry *old = named(cluster, request->name);
    if (old && !old->automatic) {
        error_set(error, ERROR_INVALID, "a group named \"%s\" exists already", request->name);
        return NULL;
    }
    size_t count = request->n_ranks ? request->n_ranks : request->size;
    struct mesh mesh;
    if (!name_check(request->name, "a group", error) || (old && !check_unused(old, error)) ||
        !mesh_read(request, count, &mesh, error))
        return NULL;
    const uint32_t *ranks = request->n_ranks ? request->ranks : pick_ranks(cluster, count, error);
    struct group_entry *group = ranks ? group_of_ranks(cluster, ranks, count, error) : NULL;
    if (!group || !check_in_service(cluster, group, error)) {
        group_release(group);
        return NULL;
    }
    if (old)
        unname(cluster, old);
    group->group.mesh = group->full_mesh = mesh;
    give_name(cluster, group, request->name);
    return group;
}

struct group_entry *group_delete(struct cluster *cluster, const char *name, struct error *error)
{
    struct group_entry *group = group_find(cluster, name, error);
    if (!group || !check_unused(group, error))
        return NULL;
    if (group->automatic) {
        error_set(error, ERROR_INVALID,
                  "\"default\" follows the ready ranks by itself; to change it, create a group of "
                  "that name");
        return NULL;
    }
    group->references++;
    unname(cluster, group);
    cluster->default_is_stale = true;
    return group;
}

bool group_take_back(struct cluster *cluster, struct group_entry *group, bool created)
{
    struct group_entry *holder = named(cluster, group->group.name);
    bool is_idle = holder && holder->resident_count == 0 && holder->job_count == 0;
    if (created ? holder == group && is_idle : is_idle && holder->automatic) {
        unname(cluster, holder);
        holder = NULL;
    }
    if (!created && !holder) {
        group->references++;
        give_name(cluster, group, group->group.name);
    }
    cluster->default_is_stale = true;
    return !holder;
}

void groups_destroy(struct cluster *cluster)
{
    while (cluster->groups)
        unname(cluster, cluster->groups);
}
