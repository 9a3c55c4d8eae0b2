#include "tests/simulation/model/daemon.h"

#include <string.h>

#include "state.pb-c.h"
#include "tests/simulation/checks/wounds.h"
#include "tests/simulation/model/world.h"
#include "tests/simulation/planted/tampering.h"

enum {
    CLUSTER_ID = 7,
    RESERVED_JOB_IDS = 10000,
};

/* Epochs stand for random numbers: each daemon's is far from the others', and in no order. */
#define EPOCH_STRIDE 0x9e3779b97f4a7c15

struct stored_record {
    struct record record;
    UT_hash_handle hh;
};

static void start_write(void *context, const struct record *records, size_t count)
{
    (void)context;
    RULE(one_write_at_a_time, !model.disk.busy, "a write began before the last had ended");
    model.disk.busy = true;
    model.disk.has_new_doubt = false;
    model.disk.busy_since = model.now;
    model.disk.pending = records;
    model.disk.pending_count = count;
}

static void apply(struct disk *disk, const struct record *record)
{
    struct stored_record *stored;
    HASH_FIND_STR(disk->records, record->key, stored);
    if (!stored) {
        stored = ARENA_NEW(&model.arena, struct stored_record);
        const char *key = stored->record.key = arena_string(&model.arena, record->key);
        HASH_ADD_KEYPTR(hh, disk->records, key, strlen(key), stored);
    }
    stored->record.data = record->data;
    if (record->data.data)
        stored->record.data.data = arena_copy(&model.arena, record->data.data, record->data.len);
}

bool disk_finish(void)
{
    static const struct error full = {ERROR_SYSTEM, "the disk is full"};
    struct disk *disk = &model.disk;
    if (!disk->busy || disk->stalled)
        return false;
    bool fails = disk->fails_next_write;
    disk->busy = disk->fails_next_write = false;
    disk->failed_writes += fails;
    for (size_t i = 0; i < disk->pending_count && !fails; i++) {
        struct record record = disk->pending[i];
        if (!tamper_with_record(&record))
            continue;
        trace("the disk %s %s", record.data.data ? "writes" : "deletes", record.key);
        disk->stores += strncmp(record.key, "tensor/", strlen("tensor/")) == 0;
        if (strcmp(record.key, "cluster") == 0 && !disk->has_new_doubt)
            disk->doubted_group = NULL;
        apply(disk, &record);
    }
    disk->is_failing = fails;
    cluster_written(model.cluster, model.now, fails ? &full : NULL);
    disk->is_failing = false;
    world_end_event();
    return true;
}

void disk_doubt_group(const char *name)
{
    model.disk.doubted_group = name;
    model.disk.has_new_doubt = true;
}

bool disk_vouches_for_group(const char *name)
{
    const struct stored_record *stored;
    HASH_FIND_STR(model.disk.records, "cluster", stored);
    if (!stored || (model.disk.doubted_group && strcmp(model.disk.doubted_group, name) == 0))
        return false;
    const Wire__SavedCluster *saved =
        wire_unpack(&model.arena, &wire__saved_cluster__descriptor, stored->record.data.data,
                    stored->record.data.len);
    for (size_t i = 0; i < saved->n_groups; i++)
        if (strcmp(saved->groups[i]->name, name) == 0)
            return true;
    return false;
}

struct disk disk_copy(void)
{
    const struct disk *disk = &model.disk;
    struct disk copy = {.epoch = disk->epoch, .last_job = disk->last_job, .stores = disk->stores};
    for (const struct stored_record *stored = disk->records; stored; stored = stored->hh.next)
        apply(&copy, &stored->record);
    return copy;
}

void disk_destroy(struct disk *disk)
{
    HASH_CLEAR(hh, disk->records);
}

static int compare_records(const void *left, const void *right)
{
    return strcmp(((const struct record *)left)->key, ((const struct record *)right)->key);
}

struct cluster *disk_restart(void)
{
    struct arena arena = {0};
    struct record *records = ARENA_ARRAY(&arena, struct record, HASH_COUNT(model.disk.records));
    size_t count = 0;
    for (const struct stored_record *stored = model.disk.records; stored; stored = stored->hh.next)
        if (stored->record.data.data)
            records[count++] = stored->record;
    qsort(records, count, sizeof *records, compare_records);
    uint64_t epoch = ++model.daemons * EPOCH_STRIDE;
    const struct cluster_options options = {.cluster = CLUSTER_ID,
                                            .epoch = epoch,
                                            .first_job = model.disk.last_job + 1,
                                            .heartbeat_timeout_ms = HEARTBEAT_TIMEOUT_MS,
                                            .send = network_send,
                                            .write = start_write,
                                            .plan = planners_start,
                                            .patience = FULL_PATIENCE};
    struct error error;
    struct cluster *restarted = cluster_create(&options, model.now);
    RULE(records_can_be_restored, cluster_restore(restarted, records, count, &error), "%s",
         error.message);
    arena_free(&arena);
    return restarted;
}

void daemon_start(void)
{
    model.cluster = disk_restart();
    model.daemon = model.daemons * EPOCH_STRIDE;
    model.disk.epoch++;
    model.disk.last_job += RESERVED_JOB_IDS;
    absences_note_new_daemon();
    wounds_note_new_daemon();
    audit_catalog();
}

static void cut_links(void)
{
    for (struct link *link = model.links; link; link = link->next)
        link_end(link, model.restart_cause);
}

/* A cut loses some of what the daemon sent last, so this also models a crash within an event. */
void daemon_end(bool write_lands)
{
    model.restart_cause = model.is_stopping ? CAUSE_DAEMON_STOP : CAUSE_DAEMON_CRASH;
    cut_links();
    /* Only the ledger still hears the daemon, and learns from it what the write has committed. */
    if (write_lands)
        disk_finish();
    cluster_destroy(model.cluster);
    model.planners = (struct planners){0};
    network_forget_sessions();
    model.disk.busy = model.disk.stalled = false;
}

void daemon_crash(bool write_lands)
{
    daemon_end(write_lands);
    daemon_start();
}

/* These are the steps with which the real server stops. */
void daemon_stop(void)
{
    model.disk.stalled = false;
    model.is_stopping = true;
    for (int round = 0; round < 2; round++) {
        cluster_stop(model.cluster, model.now);
        while (disk_finish() || planners_step())
            continue;
    }
    model.disk.last_job = cluster_next_job(model.cluster) - 1;
    daemon_crash(false);
    model.is_stopping = false;
}
