/* What outlasts the daemon, and when it is written.
 *
 * One write is under way at a time, and the next takes all that has gathered meanwhile. A run that
 * changes the catalog, and a change to a group, are written at once and answered afterwards. Ranks
 * and the job history wait for such a write, or for a second to pass.
 *
 * Each job that a failed write may have saved has to be deleted again some day. So after a failure
 * the writes only delete, until one succeeds; the changes that wait fail with them, or follow. */
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/cluster/origins.h"
#include "daemon/cluster/repair.h"

enum {
    LAZY_MS = 1000
};

struct group_change {
    struct group_entry *group;
    bool created, in_write;
    struct waiter waiter;
    struct group_change *prev, *next;
};

struct forgotten_job {
    uint64_t id;
    bool in_write;
    struct forgotten_job *prev, *next;
};

struct batch {
    struct cluster *cluster;
    struct arena *arena;
    struct record *records;
    size_t count;
};

/* No message deletes the key. */
static void add_record(struct batch *batch, const char *key, const ProtobufCMessage *message)
{
    *ARENA_APPEND(batch->arena, batch->records, batch->count) =
        (struct record){key, message ? wire_pack(batch->arena, message) : (ProtobufCBinaryData){0}};
}

static Wire__SavedGroup *save_group(struct arena *arena, const struct group_entry *entry)
{
    Wire__SavedGroup *group = WIRE_NEW(arena, wire__saved_group);
    group->name = (char *)entry->group.name;
    group->ranks = (uint32_t *)entry->group.members.ranks;
    group->n_ranks = entry->group.members.count;
    for (int axis = 0; axis < entry->group.mesh.axes; axis++)
        *ARENA_APPEND(arena, group->mesh, group->n_mesh) = entry->group.mesh.extent[axis];
    group->automatic = entry->automatic;
    if (entry->full.count == entry->group.members.count)
        return group;
    group->full_ranks = (uint32_t *)entry->full.ranks;
    group->n_full_ranks = entry->full.count;
    for (int axis = 0; axis < entry->full_mesh.axes; axis++)
        *ARENA_APPEND(arena, group->full_mesh, group->n_full_mesh) = entry->full_mesh.extent[axis];
    return group;
}

static void add_cluster(struct batch *batch)
{
    struct cluster *cluster = batch->cluster;
    struct arena *arena = cluster->arena;
    Wire__SavedCluster saved = WIRE__SAVED_CLUSTER__INIT;
    for (int number = 0; number < cluster->rank_count; number++) {
        const struct rank *rank = cluster->ranks[number];
        if (!rank || rank_is_leaving(cluster, rank))
            continue;
        const struct rank_role *role = rank->next_role ? rank->next_role : &rank->role;
        Wire__SavedRank *record = WIRE_NEW(arena, wire__saved_rank);
        record->rank = number;
        record->agent = (Wire__Register *)rank->agent;
        record->spare = role->spare;
        record->drained = role->drained;
        record->seat = rank->seat;
        *ARENA_APPEND(arena, saved.ranks, saved.n_ranks) = record;
    }
    for (const struct group_entry *entry = cluster->groups; entry; entry = entry->next)
        *ARENA_APPEND(arena, saved.groups, saved.n_groups) =
            save_group(arena, entry->successor ? entry->successor : entry);
    add_record(batch, "cluster", &saved.base);
}

static void add_tensor(struct batch *batch, const char *name, const struct resident *value)
{
    const char *key = arena_format(batch->arena, "tensor/%s", name);
    if (!value) {
        add_record(batch, key, NULL);
        return;
    }
    struct arena arena = {0};
    Wire__SavedTensor saved = WIRE__SAVED_TENSOR__INIT;
    const Wire__Origins origins = origins_of(&arena, value);
    strays_save(&arena, value, &saved);
    value = value->successor ? value->successor : value;
    const struct layout *layout = &value->layout;
    saved.origins = origins.items;
    saved.n_origins = origins.n_items;
    if (value->full_placement)
        saved.full_placement = (char *)value->full_placement;
    saved.value = value->id;
    saved.type = wire_type(&arena, layout->dtype, &layout->shape);
    saved.group = (char *)layout->group->name;
    saved.placement = (char *)layout->placement->text;
    saved.reduction = layout->placement->reduction;
    saved.rounding = layout->rounding;
    for (int member = 0; member < layout->placement->size; member++) {
        const struct shard *shard = &layout->placement->shards[member];
        *ARENA_APPEND(&arena, saved.boxes, saved.n_boxes) = wire_box(&arena, &shard->box);
        *ARENA_APPEND(&arena, saved.terms, saved.n_terms) = shard->term;
    }
    add_record(batch, key, &saved.base);
    arena_free(&arena);
}

static void add_edited_tensors(struct batch *batch)
{
    struct journal *journal = &batch->cluster->journal;
    journal->edits_in_write = journal->edits;
    if (journal->edits == journal->edits_saved)
        return;
    for (const struct name_entry *entry = batch->cluster->stored; entry; entry = entry->hh.next)
        if (entry->committed && entry->committed->edit > journal->edits_saved)
            add_tensor(batch, entry->name, entry->committed);
}

static const char *job_key(struct batch *batch, uint64_t id)
{
    return arena_format(batch->arena, "job/%020" PRIu64, id);
}

static void add_job(struct batch *batch, struct job *job, bool is_done)
{
    Wire__SavedJob saved = WIRE__SAVED_JOB__INIT;
    saved.job = report_job(batch->cluster, job);
    saved.job->state = is_done ? "done" : saved.job->state;
    saved.job->results_gone |= job->outcome.n_results > 0;
    saved.token = job->token;
    saved.detached = job->detached;
    add_record(batch, job_key(batch, job->id), &saved.base);
    job->has_record = true;
}

static void add_history(struct batch *batch)
{
    struct cluster *cluster = batch->cluster;
    for (struct job *job = cluster->journal.failing ? NULL : cluster->jobs; job;
         job = job->hh.next) {
        if (job->saving == SAVING_DUE && !job_is_committing(job)) {
            add_job(batch, job, false);
            job->saving = SAVING_NOW;
        }
    }
    for (struct forgotten_job *job = cluster->journal.forgotten; job; job = job->next) {
        add_record(batch, job_key(batch, job->id), NULL);
        job->in_write = true;
    }
    Wire__SavedHorizon horizon = WIRE__SAVED_HORIZON__INIT;
    horizon.job = cluster->horizon;
    add_record(batch, "horizon", &horizon.base);
}

static void add_runs(struct batch *batch)
{
    for (struct run *run = batch->cluster->runs; run; run = run->next) {
        if (run->saving != SAVING_DUE)
            continue;
        const struct plan *plan = run->prepared->plan;
        for (size_t i = 0; i < plan->write_count; i++)
            if (plan->writes[i].scope == SCOPE_STORED)
                add_tensor(batch, plan->writes[i].name, run_value(run, plan->writes[i].value));
        add_job(batch, run->job, true);
        run->saving = SAVING_NOW;
    }
}

static void add_revision(struct batch *batch)
{
    const struct revision revision = lineage_begin(batch->cluster);
    Wire__SavedRevision saved = WIRE__SAVED_REVISION__INIT;
    saved.epoch = revision.epoch;
    saved.number = revision.number;
    add_record(batch, arena_format(batch->arena, "revision/%016" PRIx64, saved.epoch), &saved.base);
}

static void add_changes(struct batch *batch)
{
    struct journal *journal = &batch->cluster->journal;
    if (journal->members == SAVING_DUE) {
        add_cluster(batch);
        journal->members = SAVING_NOW;
    }
    for (struct group_change *change = journal->changes; change; change = change->next)
        change->in_write = true;
    add_edited_tensors(batch);
    add_runs(batch);
}

void journal_flush(struct cluster *cluster)
{
    struct journal *journal = &cluster->journal;
    bool lazy = cluster->now >= journal->next_lazy &&
                (journal->history == SAVING_DUE || journal->members == SAVING_DUE);
    if (journal->writing || (!journal->urgent && !journal->is_hurried && !lazy))
        return;
    struct batch batch = {cluster, &journal->arena};
    if (!journal->failing && (journal->urgent || journal->edits != journal->edits_saved))
        add_revision(&batch);
    if (!journal->failing)
        add_changes(&batch);
    lazy |= journal->failing;
    if (lazy) {
        add_history(&batch);
        journal->history = SAVING_NOW;
        journal->next_lazy = cluster->now + LAZY_MS;
    }
    journal->has_history = lazy;
    journal->urgent = journal->is_hurried = false;
    journal->writing = true;
    cluster->options.write(cluster->options.context, batch.records, batch.count);
}

void journal_note_job(struct cluster *cluster, struct job *job)
{
    if (!job->work->unlisted)
        job->saving = cluster->journal.history = SAVING_DUE;
}

void journal_note_value(struct cluster *cluster, struct resident *value)
{
    value->edit = ++cluster->journal.edits;
    /* For a second attempt, should the first write fail. */
    cluster->journal.history = SAVING_DUE;
}

struct journal_mark journal_hurry(struct cluster *cluster)
{
    struct journal *journal = &cluster->journal;
    journal->is_hurried = true;
    return (struct journal_mark){journal->edits, journal->failed_writes};
}

bool journal_has_passed(struct cluster *cluster, struct journal_mark mark)
{
    struct journal *journal = &cluster->journal;
    bool has_passed =
        journal->edits_saved >= mark.edits || journal->failed_writes > mark.failed_writes;
    journal->is_awaited |= !has_passed;
    return has_passed;
}

void journal_forget_job(struct cluster *cluster, const struct job *job)
{
    if (job->state == JOB_DONE && job->token.len > 0 && job->record.tensor_count > 0)
        cluster->horizon = job->id > cluster->horizon ? job->id : cluster->horizon;
    if (!job->has_record)
        return;
    struct forgotten_job *forgotten = heap_allocate(1, sizeof *forgotten);
    forgotten->id = job->id;
    DL_APPEND(cluster->journal.forgotten, forgotten);
    cluster->journal.history = SAVING_DUE;
}

void journal_note_group(struct cluster *cluster, struct group_entry *group, bool created,
                        struct waiter waiter)
{
    struct group_change *change = heap_allocate(1, sizeof *change);
    *change = (struct group_change){group, created, .waiter = waiter};
    DL_APPEND(cluster->journal.changes, change);
    cluster->journal.urgent = true;
}

static void answer_change(struct cluster *cluster, const struct group_change *change,
                          const struct error *error)
{
    struct error refusal = error ? *error : (struct error){0};
    if (error && !group_take_back(cluster, change->group, change->created))
        error_prefix(&refusal,
                     "group \"%.200s\" was %s, and as jobs depend on that it stays so, but it is "
                     "not saved yet",
                     change->group->group.name, change->created ? "created" : "deleted");
    if (!error)
        log_event(LOG_INFO, "group \"%s\" was %s", change->group->group.name,
                  change->created ? "created" : "deleted");
    struct peer *peer = waiting_peer(cluster, change->waiter);
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.body_case = change->created ? WIRE__REPLY__BODY_GROUP : WIRE__REPLY__BODY_OK;
    if (change->created)
        reply.group = report_group(cluster, change->group);
    else
        reply.ok = WIRE_NEW(cluster->arena, wire__empty);
    if (peer && error)
        peer_refuse(cluster, peer, change->waiter.request, &refusal);
    else if (peer)
        peer_reply(cluster, peer, change->waiter.request, &reply);
}

static void drop_change(struct journal *journal, struct group_change *change)
{
    DL_DELETE(journal->changes, change);
    group_release(change->group);
    free(change);
}

/* A failure takes back every change, the latest first, since each may rest on those before it. */
static void answer_changes(struct cluster *cluster, const struct error *error)
{
    struct journal *journal = &cluster->journal;
    while (journal->changes && (error || journal->changes->in_write)) {
        struct group_change *change = error ? journal->changes->prev : journal->changes;
        answer_change(cluster, change, error);
        drop_change(journal, change);
    }
}

static void drop_forgotten(struct journal *journal, bool all)
{
    while (journal->forgotten && (all || journal->forgotten->in_write)) {
        struct forgotten_job *job = journal->forgotten;
        DL_DELETE(journal->forgotten, job);
        free(job);
    }
}

static void conclude(enum saving *saving, const struct error *error)
{
    if (*saving == SAVING_NOW)
        *saving = error ? SAVING_DUE : SAVING_NONE;
}

static void conclude_history(struct cluster *cluster, const struct error *error)
{
    for (struct job *job = cluster->jobs; job; job = job->hh.next)
        conclude(&job->saving, error);
    conclude(&cluster->journal.history, error);
    if (!error)
        drop_forgotten(&cluster->journal, false);
}

void journal_written(struct cluster *cluster, const struct error *error)
{
    struct journal *journal = &cluster->journal;
    journal->writing = false;
    arena_free(&journal->arena);
    if (error && !journal->failing) {
        journal->failure = *error;
        journal->failing_since = cluster->now;
        log_event(LOG_ERR, "%s; nothing can be stored or deleted until that is mended",
                  error->message);
    }
    if (!error && journal->failing)
        log_event(LOG_INFO, "the daemon's state can be written again");
    if (journal->failing) {
        journal->history = SAVING_DUE;
        journal->urgent |= !error;
    } else if (!error) {
        journal->edits_saved = journal->edits_in_write;
    }
    journal->failing = error != NULL;
    journal->failed_writes += journal->failing;
    /* From the end of the write, or a disk that is slow to fail would be written to for ever. */
    if (error)
        journal->next_lazy = cluster->now + LAZY_MS;
    if (error)
        lineage_abandon(&cluster->lineage);
    else
        lineage_advance(cluster);
    if (journal->has_history)
        conclude_history(cluster, error);
    bool had_members = journal->members == SAVING_NOW;
    conclude(&journal->members, error);
    answer_changes(cluster, error);
    runs_written(cluster, error);
    if (had_members)
        strays_release_needless(cluster);
    cluster->queue_changed |= cluster->node_job || journal->is_awaited;
    journal->is_awaited = false;
}

void journal_destroy(struct journal *journal)
{
    while (journal->changes)
        drop_change(journal, journal->changes);
    drop_forgotten(journal, true);
    arena_free(&journal->arena);
}
