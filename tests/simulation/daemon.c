/* The daemon's starts and ends, and its disk. A write ends when the simulation says so, and may
 * fail. */
#include <string.h>

#include "tests/simulation/model.h"

enum {
    CLUSTER_ID = 7,
    RESERVED_JOB_IDS = 10000,
};

struct stored_record {
    struct record record;
    UT_hash_handle hh;
};

static void start_write(void *context, const struct record *records, size_t count)
{
    (void)context;
    REQUIRE(!model.disk.busy, "a write began before the last had ended");
    model.disk.busy = true;
    model.disk.pending = records;
    model.disk.pending_count = count;
}

static void apply(const struct record *record)
{
    trace("the disk %s %s", record->data.data ? "writes" : "deletes", record->key);
    struct stored_record *stored;
    HASH_FIND_STR(model.disk.records, record->key, stored);
    if (!stored) {
        stored = ARENA_NEW(&model.arena, struct stored_record);
        const char *key = stored->record.key = arena_string(&model.arena, record->key);
        HASH_ADD_KEYPTR(hh, model.disk.records, key, strlen(key), stored);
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
    for (size_t i = 0; i < disk->pending_count && !fails; i++)
        apply(&disk->pending[i]);
    cluster_written(model.cluster, model.now, fails ? &full : NULL);
    audit_changes();
    return true;
}

void disk_destroy(void)
{
    HASH_CLEAR(hh, model.disk.records);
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
    const struct cluster_options options = {.cluster = CLUSTER_ID,
                                            .epoch = model.disk.epoch + 1,
                                            .first_job = model.disk.last_job + 1,
                                            .heartbeat_timeout_ms = HEARTBEAT_TIMEOUT_MS,
                                            .send = network_send,
                                            .write = start_write};
    struct error error;
    struct cluster *restarted = cluster_create(&options, model.now);
    REQUIRE(cluster_restore(restarted, records, count, &error), "%s", error.message);
    arena_free(&arena);
    return restarted;
}

void daemon_start(void)
{
    model.cluster = disk_restart();
    model.disk.epoch++;
    model.disk.last_job += RESERVED_JOB_IDS;
    audit_catalog();
}

static void cut_links(void)
{
    for (struct link *link = model.links; link; link = link->next)
        link_cut(link);
}

static void replace_daemon(void)
{
    cluster_destroy(model.cluster);
    network_forget_sessions();
    model.disk.busy = model.disk.stalled = false;
    daemon_start();
}

/* Cutting the links loses any tail of what it sent, so this is also a crash within an event. */
void daemon_crash(bool write_lands)
{
    cut_links();
    /* Only the ledger still hears the daemon, and learns from it what the write has committed. */
    if (write_lands)
        disk_finish();
    replace_daemon();
}

/* As server_run() ends. */
void daemon_stop(void)
{
    model.disk.stalled = false;
    for (int round = 0; round < 2; round++) {
        cluster_stop(model.cluster, model.now);
        while (disk_finish())
            continue;
    }
    model.disk.last_job = cluster_next_job(model.cluster) - 1;
    cut_links();
    replace_daemon();
}
