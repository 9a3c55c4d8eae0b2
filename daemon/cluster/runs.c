/* Runs: sent to their ranks, and what the ranks then report. */
#include <stdlib.h>

#include "daemon/cluster/repair.h"

enum {
    /* A rank that saw a peer vanish reports before the daemon misses that peer. */
    BLAME_GRACE_MS = 1500,
    SILENT_MS = 1000, /* two heartbeats */
    MAX_NAMED_LAGGARDS = 4,
    MAX_NAMED_TENSORS = 3,
};

struct resident *run_value(const struct run *run, struct reference reference)
{
    if (reference.kind == REFERENCE_NONE)
        return NULL;
    return (reference.kind == REFERENCE_LOOKUP ? run->found : run->outputs)[reference.index];
}

static uint64_t *ids_of(struct arena *arena, struct resident *const *values, size_t count)
{
    uint64_t *ids = ARENA_ARRAY(arena, uint64_t, count);
    for (size_t i = 0; i < count; i++)
        ids[i] = values[i] ? values[i]->id : 0;
    return ids;
}

/* The agent keeps a plan from its second run on, so that one-off programs crowd out nothing. */
static void attach_plan(Wire__Run *task, struct rank *rank, uint64_t first_run,
                        ProtobufCBinaryData packed)
{
    task->task_case = WIRE__RUN__TASK_PLAN;
    task->plan = packed;
    task->plan_number = 0;
    if (task->id == first_run || packed.len == 0 || packed.len > MAX_KEPT_PLAN_BYTES)
        return;
    for (size_t i = 0; i < rank->kept_plan_count; i++) {
        if (rank->kept_plans[i] == first_run) {
            task->plan.len = 0;
            task->plan_number = i + 1;
            return;
        }
    }
    if (rank->kept_plan_count == MAX_KEPT_PLANS ||
        rank->kept_plan_bytes + packed.len > MAX_KEPT_PLAN_BYTES)
        rank_drop_plans(rank);
    rank->kept_plans[rank->kept_plan_count++] = first_run;
    rank->kept_plan_bytes += packed.len;
    task->plan_number = rank->kept_plan_count;
}

static void send_run(struct cluster *cluster, const struct run *run, Wire__Run task)
{
    const struct plan *plan = run->prepared->plan;
    task.id = run->id;
    task.entropy = cluster->options.seed + run->id;
    task.reads = ids_of(cluster->arena, run->found, task.n_reads = plan->lookup_count);
    task.writes = ids_of(cluster->arena, run->outputs, task.n_writes = plan->output_count);
    task.n_communicators = plan->communicator_count;
    task.communicators = ARENA_ARRAY(cluster->arena, uint64_t, task.n_communicators);
    Wire__ToAgent message = WIRE__TO_AGENT__INIT;
    message.body_case = WIRE__TO_AGENT__BODY_RUN;
    message.run = &task;
    for (size_t r = 0; r < plan->rank_count; r++) {
        struct rank *rank = cluster->ranks[plan->ranks[r].rank];
        if (!run->is_task)
            attach_plan(&task, rank, run->prepared->first_run, plan->ranks[r].packed);
        for (size_t i = 0; i < task.n_communicators; i++)
            task.communicators[i] = rank_set_has(&run->communicators[i]->ranks, rank->number)
                                        ? run->communicators[i]->id
                                        : 0;
        rank->run_count += !run->is_task;
        rank_send(cluster, rank, &message);
    }
}

void run_foresee_writes(struct run *run)
{
    const struct plan *plan = run->prepared->plan;
    for (size_t i = 0; i < plan->write_count; i++) {
        if (run->written[i]) {
            run->written[i]->latest = run_value(run, plan->writes[i].value);
            run->written[i]->writer = run;
        }
        if (run->displaced[i]) {
            run->displaced[i]->latest = NULL;
            run->displaced[i]->writer = run;
        }
    }
}

static void claim_names(struct cluster *cluster, struct run *run)
{
    const struct plan *plan = run->prepared->plan;
    run->written = ARENA_ARRAY(&run->arena, struct name_entry *, plan->write_count);
    run->displaced = ARENA_ARRAY(&run->arena, struct name_entry *, plan->write_count);
    for (size_t i = 0; i < plan->write_count; i++) {
        const struct plan_write *write = &plan->writes[i];
        if (write->scope != SCOPE_JOB) {
            run->written[i] = name_add(job_table(cluster, run->job, write->scope), write->name);
            run->written[i]->pending++;
        }
        if (write->scope == SCOPE_STORED && write->value.kind != REFERENCE_NONE)
            run->displaced[i] = name_find(run->peer->kept, write->name);
        if (run->displaced[i])
            run->displaced[i]->pending++;
    }
}

void run_start(struct cluster *cluster, struct job *job, struct resident **found)
{
    struct run *run = heap_allocate(1, sizeof *run);
    struct arena *arena = &run->arena;
    const struct plan *plan = job->prepared->plan;
    bool is_task = run_has_task(&job->task);
    *run = (struct run){.id = cluster->next_id++,
                        .job = job,
                        .prepared = job->prepared,
                        .group = group_entry_of(plan->group),
                        .peer = job->peer,
                        .footprint = is_task ? (struct rank_set){0} : job->footprint,
                        .sent = cluster->now,
                        .is_task = is_task,
                        .reports_missing = plan->rank_count};
    run->prepared->references++;
    if (!run->prepared->first_run)
        run->prepared->first_run = run->id;
    run->peer->references++;
    if (run->group)
        run->group->references++;
    run->found = ARENA_ARRAY(arena, struct resident *, plan->lookup_count);
    for (size_t i = 0; i < plan->lookup_count; i++)
        run->found[i] = plan->lookups[i].read ? resident_hold(found[i]) : NULL;
    run->outputs = ARENA_ARRAY(arena, struct resident *, plan->output_count);
    for (size_t i = 0; i < plan->output_count; i++)
        run->outputs[i] = resident_create(cluster, &plan->outputs[i]);
    if (job->work->adopt)
        job->work->adopt(cluster, job, run);
    claim_names(cluster, run);
    run_foresee_writes(run);
    run->communicators = ARENA_ARRAY(arena, struct communicator *, plan->communicator_count);
    for (size_t i = 0; i < plan->communicator_count; i++)
        run->communicators[i] = communicator_use(cluster, &plan->communicators[i]);
    run->reports = ARENA_ARRAY(arena, Wire__Done *, plan->rank_count);
    run->report_arenas = ARENA_ARRAY(arena, struct arena, plan->rank_count);
    DL_APPEND(cluster->runs, run);
    send_run(cluster, run, job->task);

    job_unplan(cluster, job);
    job->state = JOB_RUNNING;
    job->run = run;
    if (plan->group && !*job->record.group)
        job->record.group = arena_string(&job->arena, plan->group->name);
    cluster->queue_changed |= plan->rank_count == 0;
}

static int compare_rank_plans(const void *rank, const void *rank_plan)
{
    return (int)*(const uint32_t *)rank - (int)((const struct rank_plan *)rank_plan)->rank;
}

ptrdiff_t plan_position(const struct plan *plan, uint32_t rank)
{
    const struct rank_plan *found = plan->rank_count ? bsearch(&rank, plan->ranks, plan->rank_count,
                                                               sizeof *found, compare_rank_plans)
                                                     : NULL;
    return found ? found - plan->ranks : -1;
}

static const char *step_text(struct cluster *cluster, const struct plan *plan, size_t position,
                             uint32_t step)
{
    const struct rank_plan *rank = &plan->ranks[position];
    if (step >= rank->step_count)
        return "";
    const struct stage *stage = &plan->stages[rank->stage_of[step]];
    if (stage->line == 0)
        return arena_format(cluster->arena, " in step %u (%s)", step + 1, stage->primitive);
    if (strcmp(stage->op, stage->primitive) == 0)
        return arena_format(cluster->arena, " in step %u (%s, line %d)", step + 1, stage->op,
                            stage->line);
    return arena_format(cluster->arena, " in step %u (%s for %s, line %d)", step + 1,
                        stage->primitive, stage->op, stage->line);
}

/* By its last heartbeat. */
static const char *whereabouts(struct cluster *cluster, const struct run *run, size_t position)
{
    const struct plan *plan = run->prepared->plan;
    const struct rank *rank = cluster->ranks[plan->ranks[position].rank];
    return rank->current_run == run->id ? step_text(cluster, plan, position, rank->current_step)
                                        : "";
}

/* Lower is further behind. Within a stage, a rank whose heartbeats have stopped is the last. */
static int64_t progress_of(const struct cluster *cluster, const struct run *run, size_t position)
{
    const struct rank_plan *planned = &run->prepared->plan->ranks[position];
    const struct rank *rank = cluster->ranks[planned->rank];
    if (run->reports[position])
        return INT64_MAX;
    bool placed = rank->current_run == run->id && rank->current_step < planned->step_count;
    int64_t stage = placed ? (int64_t)planned->stage_of[rank->current_step] : -1;
    return 2 * stage + (cluster->now - rank->last_heard < SILENT_MS);
}

/* A rank that is stuck in a collective looks like those that wait for it there. */
const char *run_laggards(struct cluster *cluster, const struct run *run)
{
    const struct plan *plan = run->prepared->plan;
    int64_t least = INT64_MAX;
    for (size_t r = 0; r < plan->rank_count; r++)
        least = min64(least, progress_of(cluster, run, r));
    if (least == INT64_MAX)
        return "";
    const char *names = "";
    const char *where = "";
    size_t count = 0;
    for (size_t r = 0; r < plan->rank_count; r++) {
        if (progress_of(cluster, run, r) != least || ++count > MAX_NAMED_LAGGARDS)
            continue;
        names = arena_format(cluster->arena, "%s%s%s", names, count > 1 ? ", " : "",
                             rank_label(cluster->ranks[plan->ranks[r].rank]).text);
        where = count == 1 ? whereabouts(cluster, run, r) : where;
    }
    if (count > MAX_NAMED_LAGGARDS)
        names = arena_format(cluster->arena, "%s and %zu more", names, count - MAX_NAMED_LAGGARDS);
    return arena_format(cluster->arena, "%s %s behind%s", names,
                        count == 1 ? "was furthest" : "were equally far", where);
}

/* Names the donated tensors that have a shard on a rank that has failed, or else the first that the
 * run uses there. */
static const char *tensors_affected(struct cluster *cluster, const struct run *run,
                                    const struct rank *rank)
{
    const struct plan *plan = run->prepared->plan;
    const char *first = "";
    const char *donated = "";
    size_t count = 0;
    for (size_t i = 0; i < plan->lookup_count; i++) {
        if (!run->found[i] || plan->lookups[i].scope == SCOPE_JOB ||
            !resident_is_on(run->found[i], rank))
            continue;
        bool is_named = plan->lookups[i].donation != DONATION_NONE && ++count <= MAX_NAMED_TENSORS;
        if (*first && !is_named)
            continue;
        bool is_lost = resident_remedy(cluster, run->found[i]) == REMEDY_NONE;
        first = arena_format(cluster->arena, "; \"%s\" is %s", plan->lookups[i].name,
                             is_lost ? "lost" : "unavailable until it returns");
        if (is_named)
            donated = arena_format(cluster->arena, "%s%s", donated, first);
    }
    if (count > MAX_NAMED_TENSORS)
        return arena_format(cluster->arena, "%s; it also had shards of %zu more donated tensors",
                            donated, count - MAX_NAMED_TENSORS);
    return count ? donated : first;
}

static void note_failure(struct cluster *cluster, struct run *run, const struct rank *rank,
                         size_t position, const Wire__Done *done)
{
    struct error error;
    wire_read_failure(done->failure, &error);
    bool blames_peer = error.code == ERROR_PEER;
    if (run->failure && (run->failure->code != ERROR_PEER || blames_peer))
        return;
    error_prefix(&error, "%s%s", rank_label(rank).text,
                 step_text(cluster, run->prepared->plan, position, done->step));
    if (error.code == ERROR_FATAL)
        error_set(&error, error.code, "%s%s", error.message, tensors_affected(cluster, run, rank));
    run->failure = arena_copy(&run->arena, &error, sizeof error);
    run->settle_after = blames_peer ? cluster->now + BLAME_GRACE_MS : 0;
}

bool run_met_bad_data(struct cluster *cluster, const struct run *run, struct error *error)
{
    const struct plan *plan = run->prepared->plan;
    for (size_t r = 0; r < plan->rank_count; r++) {
        if (!run->reports[r]->bad_data)
            continue;
        wire_read_failure(run->reports[r]->bad_data, error);
        error_prefix(error, "%s%s", rank_label(cluster->ranks[plan->ranks[r].rank]).text,
                     step_text(cluster, plan, r, run->reports[r]->bad_step));
        return true;
    }
    return false;
}

void run_take_report(struct cluster *cluster, struct rank *rank, Wire__Done *done)
{
    struct run *run;
    DL_SEARCH_SCALAR(cluster->runs, run, id, done->run);
    ptrdiff_t position = run ? plan_position(run->prepared->plan, rank->number) : -1;
    if (position < 0 || run->reports[position])
        return;
    run->reports[position] = done;
    run->report_arenas[position] = cluster_take_message(cluster);
    run->reports_missing--;
    if (!done->failure && done->n_emitted != run->prepared->plan->ranks[position].emit_count) {
        struct error error;
        error_set(&error, ERROR_PROTOCOL, "its report lacks a result");
        done->failure = wire_failure(&run->arena, &error);
    }
    if (done->failure)
        note_failure(cluster, run, rank, position, done);
    cluster->queue_changed |= run->reports_missing == 0 || run->failure;
}

void rank_abandon_task(struct cluster *cluster, struct rank *rank, const struct run *run)
{
    Wire__ToAgent message = WIRE__TO_AGENT__INIT;
    message.body_case = WIRE__TO_AGENT__BODY_ABANDON;
    message.abandon = WIRE_NEW(cluster->arena, wire__ids);
    *ARENA_APPEND(cluster->arena, message.abandon->ids, message.abandon->n_ids) = run->id;
    rank_send(cluster, rank, &message);
}

void run_excuse(struct cluster *cluster, struct run *run, struct rank *rank,
                const struct error *why)
{
    rank_abandon_task(cluster, rank, run);
    Wire__Done *done = WIRE_NEW(&run->arena, wire__done);
    done->declined = wire_failure(&run->arena, why);
    run->reports[plan_position(run->prepared->plan, rank->number)] = done;
    run->reports_missing--;
    cluster->queue_changed = true;
}

void runs_lose_rank(struct cluster *cluster, const struct rank *rank)
{
    for (struct run *run = cluster->runs; run; run = run->next) {
        ptrdiff_t position = plan_position(run->prepared->plan, rank->number);
        if (position < 0 || !run->job || run->saving != SAVING_NONE)
            continue;
        struct error error;
        error_set(&error, ERROR_UNAVAILABLE, "%s %s%s%s", rank_label(rank).text, rank->reason,
                  whereabouts(cluster, run, position), tensors_affected(cluster, run, rank));
        /* An agent that says why it exits has given the better message. */
        bool explained = run->failure && run->failure->code == ERROR_FATAL;
        job_fail(cluster, run->job, explained ? run->failure : &error);
    }
    struct rank_set gone = {0};
    rank_set_add(&gone, rank->number);
    runs_undo(cluster, gone, NULL);
}
