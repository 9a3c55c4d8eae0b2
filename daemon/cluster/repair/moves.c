#include "daemon/cluster/repair/moves.h"

#include "daemon/cluster/catalog/shards.h"
#include "daemon/cluster/catalog/transients.h"
#include "daemon/cluster/planning/planning.h"

struct held_count {
    const struct resident *value;
    int count;
    UT_hash_handle hh;
};

/* How many of each value's references are from results. */
static struct held_count *count_results(struct cluster *cluster)
{
    struct held_count *table = NULL;
    for (const struct job *job = cluster->jobs; job; job = job->hh.next) {
        for (size_t i = 0; i < job->held_count; i++) {
            struct held_count *entry;
            HASH_FIND_PTR(table, &job->held[i], entry);
            if (!entry) {
                entry = ARENA_NEW(cluster->arena, struct held_count);
                entry->value = job->held[i];
                HASH_ADD_PTR(table, value, entry);
            }
            entry->count++;
        }
    }
    return table;
}

static bool refuse_only_copy(struct cluster *cluster, const struct resident *value,
                             const char *trouble, struct error *error)
{
    const char *reason;
    const char *state = resident_state(cluster, value, &reason);
    const char *label = resident_label(cluster, value);
    bool has_file = resident_has_origins(value);
    if (resident_remedy(cluster, value) == REMEDY_NONE)
        return fail(
            error, ERROR_UNAVAILABLE,
            "%s is %s, but would give up shards that it needs if %s comes back; load or put "
            "it again, or delete it",
            label, state, has_file ? "its file" : "the rank that had the others");
    if (!has_file)
        return fail(
            error, ERROR_UNAVAILABLE,
            "%s cannot be moved, as it has no replica and no file, and %s; start that agent "
            "again, or delete the tensor",
            label, reason);
    return fail(error, ERROR_UNAVAILABLE,
                "%s cannot be moved, as it has no replica, %s, and no file can bring it back (%s); "
                "start that agent again, put the file back, or delete the tensor",
                label, reason, trouble);
}

bool transplant_renew_if_partial(struct cluster *cluster, struct transplant *transplant,
                                 const struct resident *value, bool *lacking)
{
    const struct placement *placement = value->layout.placement;
    for (int member = 0; placement->partial && member < placement->size; member++)
        transplant->is_anew |= lacking[member];
    if (!transplant->is_anew)
        return false;
    int *nobody = ARENA_ARRAY(cluster->arena, int, placement->size);
    for (int member = 0; member < placement->size; member++) {
        nobody[member] = NO_RANK;
        lacking[member] = placement->shards[member].cell >= 0;
    }
    transplant->holders = nobody;
    return true;
}

static bool is_all_up(const struct cluster *cluster, const struct group *group)
{
    for (int member = 0; member < group->members.count; member++)
        if (!cluster->ranks[group->members.ranks[member]]->peer)
            return false;
    return true;
}

/* Decides which of a value's shards move, and from where. In a group of the same size, a shard that
 * is already missing is left for a rebuild. So is a partial value that must be read from its file
 * while another member is down too, once that file is verified. That happens because the silent
 * ranks of a host are replaced one by one. */
static bool describe_move(struct cluster *cluster, struct search *search,
                          const struct resident *value, struct transplant *move,
                          struct error *error)
{
    const struct placement *placement = value->layout.placement;
    const uint32_t *old_ranks = value->layout.group->members.ranks;
    bool resizes = move->group->members.count != placement->size;
    const int *holders = shards_holders(cluster, value, true);
    bool *wanted = ARENA_ARRAY(cluster->arena, bool, placement->size);
    bool *lacking = ARENA_ARRAY(cluster->arena, bool, placement->size);
    for (int member = 0; member < placement->size; member++) {
        if (placement->shards[member].cell < 0 ||
            (!resizes && move->group->members.ranks[member] == old_ranks[member]))
            continue;
        wanted[member] = replica_among(placement, holders, member) >= 0;
        lacking[member] = !wanted[member] && (resizes || !value->shards[member].is_missing);
    }
    move->holders = holders;
    transplant_renew_if_partial(cluster, move, value, lacking);
    const char *trouble;
    bool is_lost = search_find(cluster, search, value, lacking, move, &trouble) == FINDING_NONE;
    if (is_lost && !resident_is_past_saving(value))
        return refuse_only_copy(cluster, value, trouble, error);
    bool is_put_off = is_lost || (move->is_anew && !resizes && !is_all_up(cluster, move->group));
    if (is_put_off)
        *move = (struct transplant){move->name, move->group, resizes ? NULL : holders};
    for (int member = 0; !is_put_off && member < placement->size; member++)
        wanted[member] |= lacking[member];
    if (resizes)
        move->placement = value->full_placement ? value->full_placement : placement->text;
    else
        move->wanted = wanted;
    return true;
}

void transplant_add_sources(const struct transplant *transplant, const struct resident *value,
                            struct rank_set *ranks)
{
    for (int member = 0; member < value->layout.placement->size; member++)
        if (transplant->holders[member] != NO_RANK)
            rank_set_add(ranks, transplant->holders[member]);
    for (size_t i = 0; i < transplant->reading_count; i++)
        rank_set_add(ranks, transplant->readings[i].reader);
}

bool group_list_moves(struct cluster *cluster, struct job *job, struct search *search,
                      const struct group_entry *old, const struct group_entry *new,
                      struct transplant **moves, size_t *count, struct error *error)
{
    struct held_count *results = count_results(cluster);
    struct rank_set ranks = {0};
    for (int member = 0; member < new->group.members.count; member++)
        if (!rank_set_has(&old->ranks, new->group.members.ranks[member]))
            rank_set_add(&ranks, new->group.members.ranks[member]);
    size_t first = *count;
    bool possible = true;
    for (struct resident *value = cluster->residents; value && possible; value = value->next) {
        const struct held_count *held;
        HASH_FIND_PTR(results, &value, held);
        if (value->is_transient || value->layout.group != &old->group ||
            (held && held->count == value->references))
            continue;
        struct transplant *move = ARENA_APPEND(cluster->arena, *moves, *count);
        *move = (struct transplant){job_hold_value(cluster, job, value), &new->group};
        possible = describe_move(cluster, search, value, move, error);
        /* A whole value goes to a group of another size on communicators of its own. */
        if (possible && (move->wanted || move->reading_count > 0))
            transplant_add_sources(move, value, &ranks);
        if (move->is_anew || (!move->wanted && move->reading_count > 0))
            rank_set_join(&ranks, &new->ranks);
    }
    HASH_CLEAR(hh, results);
    const struct rank_list list = rank_list_of(cluster, &ranks, new);
    for (size_t i = first; i < *count; i++)
        (*moves)[i].ranks = list;
    return possible;
}

static const struct reading *keep_readings(struct brief *brief, const struct transplant *transplant)
{
    struct reading *readings =
        ARENA_ARRAY(&brief->arena, struct reading, transplant->reading_count);
    for (size_t i = 0; i < transplant->reading_count; i++) {
        struct reading *reading = &readings[i];
        *reading = transplant->readings[i];
        const int64_t numbers[] = {reading->offset,
                                   reading->bytes,
                                   (int64_t)reading->checksum,
                                   reading->reader,
                                   reading->tensor_offset,
                                   reading->dtype,
                                   reading->start,
                                   reading->end};
        brief_note(brief, numbers, sizeof numbers);
        bool is_same_file = i > 0 && reading->path == transplant->readings[i - 1].path;
        brief_note(brief, &is_same_file, sizeof is_same_file);
        reading->path = is_same_file ? readings[i - 1].path : brief_keep_text(brief, reading->path);
    }
    return readings;
}

static struct transplant keep_transplant(struct brief *brief, const struct job *job,
                                         struct transplant transplant)
{
    const struct group *group = transplant.group;
    size_t size = name_find(job->values, transplant.name)->committed->layout.placement->size;
    if (brief->group_count == 0 || brief->groups[brief->group_count - 1] != group)
        *ARENA_APPEND(&brief->arena, brief->groups, brief->group_count) = group;
    brief_note(brief, group->members.ranks, group->members.count * sizeof(uint32_t));
    brief_note(brief, &transplant.is_anew, sizeof transplant.is_anew);
    transplant.name = brief_keep_text(brief, transplant.name);
    transplant.holders = brief_keep(brief, transplant.holders, size * sizeof(int));
    transplant.readings = keep_readings(brief, &transplant);
    transplant.ranks.ranks =
        brief_keep(brief, transplant.ranks.ranks, transplant.ranks.count * sizeof(uint32_t));
    transplant.wanted = brief_keep(brief, transplant.wanted, size * sizeof(bool));
    transplant.placement = brief_keep_text(brief, transplant.placement);
    return transplant;
}

static struct plan *make_transplants(struct brief *brief, const struct world *world,
                                     struct error *error)
{
    return plan_transplants(world, brief->subject, brief->count, error);
}

struct recipe *transplants_plan(struct survey *survey, const struct transplant *transplants,
                                size_t count, struct error *error)
{
    struct brief brief = {make_transplants, .count = count};
    struct transplant *kept = ARENA_ARRAY(&brief.arena, struct transplant, count);
    for (size_t i = 0; i < count; i++)
        kept[i] = keep_transplant(&brief, survey->job, transplants[i]);
    brief.subject = kept;
    struct recipe *recipe = planning_ask(survey, &brief, error);
    /* A change to a node makes its groups anew each time that it asks. */
    for (size_t i = 0; recipe && i < count; i++)
        recipe->plan->outputs[i].group = transplants[i].group;
    return recipe;
}

void move_adopt(struct cluster *cluster, struct resident *transient, const struct resident *value,
                const struct transplant *move)
{
    const struct group_entry *group = group_entry_of(move->group);
    int size = move->group->members.count;
    bool *all = ARENA_ARRAY(cluster->arena, bool, size);
    for (int member = 0; member < size; member++)
        all[member] = move->holders != NULL;
    transient_adopt(cluster, transient, move->is_anew ? NULL : value,
                    move->wanted ? move->wanted : all);
    const char *full = move->wanted ? value->full_placement : move->placement;
    if (full && size < group->full.count)
        transient->full_placement = arena_string(&transient->arena, full);
}

void moves_keep_results(struct cluster *cluster, const struct job *rebuild)
{
    for (struct job *job = cluster->jobs; job; job = job->hh.next) {
        size_t count = job->held_count;
        if (count == 0)
            continue;
        cluster->held_bytes -= job->result_arena.bytes;
        for (size_t i = 0; i < count; i++) {
            struct resident *successor = job->held[i]->successor;
            if (successor && (!rebuild || job->held[i]->rebuild.job == rebuild))
                *ARENA_APPEND(&job->result_arena, job->held, job->held_count) =
                    resident_hold(successor);
        }
        cluster->held_bytes += job->result_arena.bytes;
    }
}
