#include "daemon/cluster/membership/group_changes.h"

#include <stdlib.h>
#include <utlist.h>

struct candidate {
    uint32_t rank;
    int node, node_size, groups;
    int64_t node_groups;
};

/* Larger nodes come first. Among equal nodes, and within one node, the ranks that fewer groups use
 * come first. */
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
        candidates[i] =
            (struct candidate){.rank = ranks[i], .node = cluster->rank_facts[ranks[i]].node};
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

/* Picks ready ranks on the fewest nodes, and lists each node's ranks together. */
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
    qsort_r(ranks, wanted, sizeof *ranks, compare_ranks, cluster->rank_facts);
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
                             const struct rank_set *fence, struct error *error)
{
    for (int member = 0; member < group->group.members.count; member++) {
        const struct rank *rank = cluster->ranks[group->group.members.ranks[member]];
        if (rank->role.drained)
            return fail(error, ERROR_INVALID, "%s is drained; undrain its node first",
                        rank_label(rank).text);
        if (rank_set_has(fence, rank->number))
            return fail(error, ERROR_BUSY, "%s is taking part in a change to a node; try again",
                        rank_label(rank).text);
    }
    return true;
}

struct group_entry *group_create(struct cluster *cluster, const Wire__GroupCreate *request,
                                 const struct rank_set *fence, struct error *error)
{
    struct group_entry *old = group_named(cluster, request->name);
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
    if (!group || !check_in_service(cluster, group, fence, error)) {
        group_release(group);
        return NULL;
    }
    if (old)
        group_unlist(cluster, old);
    group->group.mesh = group->full_mesh = mesh;
    group->group.name = arena_string(&group->arena, request->name);
    group_list(cluster, group);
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
    group_unlist(cluster, group);
    cluster->default_is_stale = true;
    return group;
}

void group_change_add(struct cluster *cluster, struct group_entry *group, bool created,
                      struct waiter waiter)
{
    struct group_change *change = heap_allocate(1, sizeof *change);
    *change = (struct group_change){group, created, .waiter = waiter};
    DL_APPEND(cluster->group_changes, change);
    cluster->journal.urgent = true;
}

bool group_change_take_back(struct cluster *cluster, const struct group_change *change)
{
    struct group_entry *group = change->group;
    struct group_entry *holder = group_named(cluster, group->group.name);
    bool is_idle = holder && holder->resident_count == 0 && holder->job_count == 0;
    if (change->created ? holder == group && is_idle : is_idle && holder->automatic) {
        group_unlist(cluster, holder);
        holder = NULL;
    }
    if (!change->created && !holder) {
        group->references++;
        group_list(cluster, group);
    }
    cluster->default_is_stale = true;
    return !holder;
}

void group_change_drop(struct cluster *cluster, struct group_change *change)
{
    DL_DELETE(cluster->group_changes, change);
    group_release(change->group);
    free(change);
}
