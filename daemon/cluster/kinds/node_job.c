#include "daemon/cluster/kinds/node_job.h"

#include <string.h>

#include "daemon/cluster/catalog/transients.h"
#include "daemon/cluster/kinds/rebuild_job.h"
#include "daemon/cluster/kinds/results.h"
#include "daemon/cluster/membership/standing.h"
#include "daemon/cluster/repair/moves.h"
#include "daemon/cluster/repair/removal.h"
#include "daemon/cluster/repair/spares.h"
#include "daemon/cluster/repair/succession.h"
#include "proto/base/log.h"

enum {
    /* For HOLD_MS of each period a drain keeps new jobs back, so that the loads, saves and uploads
     * under way can end. It then lets them pass, so that a load that never ends cannot stop the
     * cluster. */
    HOLD_MS = 3000,
    PERIOD_MS = 30000,
};

struct succession {
    struct group_entry *old, *new;
};

struct node_change {
    /* Only these two fields are kept when the job is planned again. */
    struct search search;
    uint32_t silent; /* the rank of a takeover */

    struct arena arena;
    struct rank_set ranks; /* the node's ranks */
    struct rank_set replaced, recruits;
    struct succession *groups;
    size_t group_count;
    struct transplant *values; /* in the arena of the event that planned them */
    size_t value_count;
};

static const struct job_kind takeover_kind;

/* The three requests are one union of the same type. */
static const char *node_of(const struct job *job)
{
    return job->request->drain;
}

static const char *summarize_node(struct arena *arena, const Wire__Start *request)
{
    return summary_of(arena, request->drain);
}

static bool check_node(const Wire__Start *request, struct error *error)
{
    return name_check(request->drain, "a node", error) &&
           ((!*request->group && request->n_ranks == 0) ||
            fail(error, ERROR_INVALID, "a job on a node takes no group and no ranks"));
}

static void forget_change(struct cluster *cluster, struct job *job)
{
    struct node_change *change = job->kind_state;
    for (size_t i = 0; i < change->group_count; i++) {
        change->groups[i].old->job_count--;
        group_release(change->groups[i].old);
        group_release(change->groups[i].new);
    }
    names_clear(cluster, &job->values);
    arena_free(&change->arena);
    *change = (struct node_change){change->search, change->silent};
}

static bool take_turn(struct survey *survey, struct job *job, struct error *error)
{
    struct cluster *cluster = survey->cluster;
    job->selects = job->is_last_phase = true;
    if (cluster->node_job && cluster->node_job != job)
        return survey_wait(survey, "another change to a node", error);
    cluster->node_job = job;
    if (!job->kind_state)
        job->kind_state = ARENA_NEW(&job->request_arena, struct node_change);
    forget_change(cluster, job);
    /* A change to a group that cannot be saved is taken back. */
    return !cluster->group_changes || survey_wait(survey, "the daemon's disk", error);
}

/* Finds the node's ranks, once it is this job's turn. */
static bool begin_change(struct survey *survey, struct job *job, struct error *error)
{
    if (!take_turn(survey, job, error))
        return false;
    struct cluster *cluster = survey->cluster;
    struct node_change *change = job->kind_state;
    struct suggestion suggestion = {.wanted = node_of(job)};
    for (int number = 0; number < cluster->rank_count; number++) {
        const struct rank *rank = cluster->ranks[number];
        if (rank && strcmp(rank->agent->node, node_of(job)) == 0)
            rank_set_add(&change->ranks, number);
        else if (rank)
            suggestion_offer(&suggestion, rank->agent->node);
    }
    survey->footprint = change->ranks;
    if (!rank_set_is_empty(&change->ranks))
        return true;
    error_set(error, ERROR_NOT_FOUND, "there is no node \"%s\"", node_of(job));
    return suggestion_fail(&suggestion, error);
}

static int *recruit_spares(struct cluster *cluster, struct node_change *change)
{
    int *stand_ins = no_stand_ins(cluster);
    struct rank_set excluded = change->ranks;
    for (int number = 0; number < cluster->rank_count; number++) {
        const struct rank *rank = cluster->ranks[number];
        if (!rank_set_has(&change->ranks, number) || !group_with_rank(cluster, rank))
            continue;
        const struct rank *spare = spare_for(cluster, rank, &excluded);
        if (!spare)
            continue;
        stand_ins[number] = (int)spare->number;
        rank_set_add(&excluded, spare->number);
        rank_set_add(&change->recruits, spare->number);
        rank_set_add(&change->replaced, number);
    }
    return stand_ins;
}

static bool plan_groups(struct survey *survey, struct job *job, struct error *error)
{
    struct cluster *cluster = survey->cluster;
    struct node_change *change = job->kind_state;
    bool drains = job->kind != &undrain_kind;
    const int *stand_ins = drains ? recruit_spares(cluster, change) : no_stand_ins(cluster);
    for (struct group_entry *old = cluster->groups; old; old = old->next) {
        struct rank_set absent = {0};
        bool changes = false;
        for (int i = 0; i < old->full.count; i++) {
            uint32_t rank = old->full.ranks[i];
            bool was_absent = !rank_set_has(&old->ranks, rank);
            bool is_absent = rank_set_has(&change->ranks, rank) ? drains : was_absent;
            changes |= is_absent != was_absent;
            if (is_absent)
                rank_set_add(&absent, rank);
        }
        if (!changes)
            continue;
        struct group_entry *new = group_plan_successor(cluster, old, stand_ins, &absent, error);
        if (!new)
            return false;
        old->references++;
        old->job_count++;
        *ARENA_APPEND(&change->arena, change->groups, change->group_count) =
            (struct succession){old, new};
        rank_set_join(&survey->footprint, &old->ranks);
        rank_set_join(&survey->footprint, &new->ranks);
    }
    return true;
}

static bool is_changing(const struct node_change *change, const struct group *group)
{
    for (size_t i = 0; i < change->group_count; i++)
        if (&change->groups[i].old->group == group)
            return true;
    return false;
}

/* Whether the change must wait for this job. A first phase that is a task counts too, since it has
 * no footprint by which it would be waited for. */
static bool is_under_way(const struct node_change *change, const struct job *job)
{
    if (job->phase == 0 && job->kind != &rebuild_kind && !(job->run && job->run->is_task))
        return false;
    bool concerned = job->group && is_changing(change, &job->group->group);
    for (const struct name_entry *own = job->values; own && !concerned; own = own->hh.next)
        concerned = is_changing(change, own->committed->layout.group);
    return concerned;
}

static bool await_quiet(struct survey *survey, struct job *job, struct error *error)
{
    struct cluster *cluster = survey->cluster;
    for (const struct job *other = cluster->active; other; other = other->next) {
        if (!is_under_way(job->kind_state, other))
            continue;
        if ((cluster->now - job->submitted) % PERIOD_MS >= HOLD_MS)
            survey->footprint = (struct rank_set){0};
        return survey_wait(survey, "the loads, saves and uploads that are under way", error);
    }
    return !has_run_within(cluster, &survey->footprint) ||
           survey_wait(survey, "earlier jobs on its ranks", error);
}

static bool check_ranks_up(const struct cluster *cluster, const struct plan *plan,
                           struct error *error)
{
    for (size_t r = 0; r < plan->rank_count; r++) {
        const struct rank *rank = cluster->ranks[plan->ranks[r].rank];
        if (!rank->peer)
            return fail(error, ERROR_UNAVAILABLE,
                        "moving the shards needs %s, which %s; start its agent again%s",
                        rank_label(rank).text, rank->reason,
                        rank->role.drained ? ""
                                           : ", or a spare (tshard-agent --spare) on any host");
    }
    return true;
}

static bool plan_moves(struct survey *survey, struct job *job, struct error *error)
{
    if (!plan_groups(survey, job, error) || !await_quiet(survey, job, error))
        return false;
    struct cluster *cluster = survey->cluster;
    struct node_change *change = job->kind_state;
    if (facts_plan(survey, &change->search.facts))
        return true;
    for (size_t i = 0; i < change->group_count; i++)
        if (!group_list_moves(cluster, job, &change->search, change->groups[i].old,
                              change->groups[i].new, &change->values, &change->value_count, error))
            return false;
    if (facts_plan(survey, &change->search.facts)) {
        names_clear(cluster, &job->values);
        return true;
    }
    job->recipe = transplants_plan(survey, change->values, change->value_count, error);
    return job->recipe && check_ranks_up(cluster, job->recipe->plan, error);
}

static bool plan_node_phase(struct survey *survey, struct job *job, struct error *error)
{
    return begin_change(survey, job, error) && plan_moves(survey, job, error);
}

/* There is nothing to do if the rank has returned or been replaced, or the spare has gone. */
static bool plan_takeover(struct survey *survey, struct job *job, struct error *error)
{
    if (!take_turn(survey, job, error))
        return false;
    struct cluster *cluster = survey->cluster;
    struct node_change *change = job->kind_state;
    const struct rank *rank = cluster->ranks[change->silent];
    rank_set_add(&change->ranks, change->silent);
    return !rank || rank->peer || !group_with_rank(cluster, rank) ||
           !spare_for(cluster, rank, &change->ranks) || plan_moves(survey, job, error);
}

void takeover_start(struct cluster *cluster, struct rank *rank)
{
    struct job *job = job_submit_own(cluster, &takeover_kind, NULL);
    struct node_change *change = job->kind_state =
        ARENA_NEW(&job->request_arena, struct node_change);
    change->silent = rank->number;
    job->record.summary = arena_format(&job->arena, "rank %u on a spare", rank->number);
    rank->takeover.is_under_way = true;
}

static void adopt_moved(struct cluster *cluster, struct job *job, struct run *run)
{
    if (!job->is_last_phase)
        return;
    const struct node_change *change = job->kind_state;
    for (int number = 0; number < cluster->rank_count; number++) {
        if (rank_set_has(&change->ranks, number))
            cluster->ranks[number]->is_changing_role = true;
        if (rank_set_has(&change->recruits, number))
            rank_take_new_seat(cluster, cluster->ranks[number]);
    }
    for (size_t i = 0; i < change->value_count; i++)
        move_adopt(cluster, run->outputs[i], run->found[i], &change->values[i]);
}

/* The journal writes the successors, and end_node_job() then puts them in place. */
static bool complete_node_job(struct cluster *cluster, struct job *job, const struct run *run,
                              struct error *error)
{
    struct node_change *change = job->kind_state;
    if (!job->is_last_phase) {
        facts_learn(cluster, &change->search.facts, run);
        return true;
    }
    for (size_t i = 0; i < change->group_count; i++)
        change->groups[i].old->successor = change->groups[i].new;
    for (size_t i = 0; i < change->value_count; i++) {
        run->found[i]->successor = resident_hold(run->outputs[i]);
        resident_note_change(cluster, run->found[i]);
        job_count_tensor(job, run->found[i]);
    }
    for (int number = 0; number < cluster->rank_count; number++) {
        bool is_own = rank_set_has(&change->ranks, number);
        if (!is_own && !rank_set_has(&change->recruits, number))
            continue;
        struct rank *rank = cluster->ranks[number];
        struct rank_role *role = rank->next_role = ARENA_NEW(&change->arena, struct rank_role);
        role->spare = is_own && (rank->role.spare || rank_set_has(&change->replaced, number));
        role->removed = job->kind == &remove_node_kind;
        role->drained = is_own && (role->removed ? rank->role.drained : job->kind == &drain_kind);
    }
    cluster->journal.members = JOURNALING_DUE;
    return record_run(cluster, job, run, error);
}

static void settle_roles(struct cluster *cluster, bool succeeded)
{
    for (int number = 0; number < cluster->rank_count; number++) {
        struct rank *rank = cluster->ranks[number];
        if (rank && rank->is_changing_role) {
            rank->is_changing_role = false;
            cluster->default_is_stale = true;
        }
        if (!rank || !rank->next_role)
            continue;
        bool leaves = succeeded && rank_is_leaving(cluster, rank);
        if (succeeded && rank->peer && rank->role.drained != rank->next_role->drained)
            rank->state_since = cluster->now;
        if (succeeded)
            rank->role = (struct rank_role){rank->next_role->spare, rank->next_role->drained};
        rank->next_role = NULL;
        cluster->journal.members = JOURNALING_DUE;
        cluster->default_is_stale = true;
        if (leaves)
            rank_remove(cluster, rank);
    }
}

static void end_node_job(struct cluster *cluster, struct job *job, const struct error *error)
{
    if (cluster->node_job != job)
        return;
    struct node_change *change = job->kind_state;
    if (!error)
        moves_keep_results(cluster, NULL);
    for (const struct name_entry *own = job->values; own; own = own->hh.next) {
        struct resident *value = own->committed;
        if (value->successor && !error)
            transient_exchange(cluster, value->successor, value);
        else if (value->successor)
            resident_note_change(cluster, value); /* a write that fails may yet have been made */
        resident_release(cluster, value->successor);
        value->successor = NULL;
    }
    for (size_t i = 0; i < change->group_count; i++) {
        change->groups[i].old->successor = NULL;
        if (!error)
            group_succeed(cluster, change->groups[i].old, change->groups[i].new);
    }
    settle_roles(cluster, !error);
    if (!error && job->kind != &takeover_kind)
        log_event(LOG_INFO, "%s of node %s is done", job->kind->name, node_of(job));
    forget_change(cluster, job);
    facts_clear(&change->search.facts);
    cluster->node_job = NULL;
}

static void end_takeover(struct cluster *cluster, struct job *job, const struct error *error)
{
    const struct node_change *change = job->kind_state;
    struct rank *rank = cluster->ranks[change->silent];
    for (int number = 0; !error && number < cluster->rank_count; number++)
        if (rank_set_has(&change->recruits, number))
            log_event(LOG_WARNING, "the spare %s takes the place of %s",
                      rank_label(cluster->ranks[number]).text, rank_label(rank).text);
    end_node_job(cluster, job, error);
    if (rank)
        spares_note_takeover(cluster, rank, error);
}

static bool plan_removal(struct survey *survey, struct job *job, struct error *error)
{
    if (!begin_change(survey, job, error))
        return false;
    const struct cluster *cluster = survey->cluster;
    const struct node_change *change = job->kind_state;
    for (int number = 0; number < cluster->rank_count; number++)
        if (rank_set_has(&change->ranks, number) &&
            !rank_check_removable(cluster, cluster->ranks[number], error))
            return false;
    job->recipe = recipe_create(survey, plan_of_task(NULL, (struct rank_list){0}));
    return true;
}

#define MEMORY_ADVICE                                                                              \
    "old and new shards must fit side by side, so delete tensors, or drain to a spare "            \
    "(tshard-agent --spare) that is large enough"
#define NODE_KIND(name, plan)                                                                      \
    {                                                                                              \
        name, check_node, summarize_node, plan, complete_node_job, end_node_job, adopt_moved,      \
            .memory_advice = MEMORY_ADVICE, .repairs = true, .is_journaled = true,                 \
            .is_for_admins = true                                                                  \
    }

/* Users see a takeover as one of the rebuilds. */
static const struct job_kind takeover_kind = {
    "rebuild",           .plan = plan_takeover, .complete = complete_node_job,
    .end = end_takeover, .launch = adopt_moved, .repairs = true,
    .is_journaled = true};
const struct job_kind drain_kind = NODE_KIND("drain", plan_node_phase);
const struct job_kind undrain_kind = NODE_KIND("undrain", plan_node_phase);
const struct job_kind remove_node_kind = NODE_KIND("remove", plan_removal);
