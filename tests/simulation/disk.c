/* The daemon's disk. A write ends when the simulation says so, and may fail. */
#include <string.h>

#include "tests/simulation/model.h"

struct stored_record {
    struct record record;
    struct stored_record *prev, *next;
};

void disk_write(void *context, const struct record *records, size_t count)
{
    (void)context;
    REQUIRE(!model.disk.busy, "a write began before the last had ended");
    model.disk.busy = true;
    model.disk.pending = records;
    model.disk.pending_count = count;
}

static void apply(const struct record *record)
{
    struct stored_record *stored = model.disk.records;
    while (stored && strcmp(stored->record.key, record->key) != 0)
        stored = stored->next;
    if (stored)
        DL_DELETE(model.disk.records, stored);
    if (!record->data.data)
        return;
    stored = ARENA_NEW(&model.arena, struct stored_record);
    stored->record = (struct record){
        arena_string(&model.arena, record->key),
        {record->data.len, arena_copy(&model.arena, record->data.data, record->data.len)}};
    DL_APPEND(model.disk.records, stored);
}

bool disk_finish(void)
{
    struct disk *disk = &model.disk;
    if (!disk->busy || disk->stalled)
        return false;
    const struct error full = {ERROR_SYSTEM, "the disk is full"};
    bool fails = disk->fails_next_write;
    disk->busy = disk->fails_next_write = false;
    for (size_t i = 0; i < disk->pending_count && !fails; i++)
        apply(&disk->pending[i]);
    cluster_written(model.cluster, model.now, fails ? &full : NULL);
    ledger_check_catalog();
    return true;
}

static int compare_records(const void *left, const void *right)
{
    return strcmp(((const struct record *)left)->key, ((const struct record *)right)->key);
}

struct cluster *disk_restart(void)
{
    struct arena arena = {0};
    struct record *records = NULL;
    size_t count = 0;
    for (const struct stored_record *stored = model.disk.records; stored; stored = stored->next)
        *ARENA_APPEND(&arena, records, count) = stored->record;
    REQUIRE(records, "the groups were never written");
    qsort(records, count, sizeof *records, compare_records);
    struct error error;
    struct cluster *restarted = cluster_create(&(struct cluster_options){.epoch = 2}, model.now);
    REQUIRE(cluster_restore(restarted, records, count, &error), "%s", error.message);
    arena_free(&arena);
    return restarted;
}

void disk_check_restart(void)
{
    struct arena arena = {0};
    struct cluster *restarted = disk_restart();
    for (int name = 0; name < NAMES; name++) {
        const struct name_entry *entry =
            name_find(restarted->stored, arena_format(&arena, "t%d", name));
        REQUIRE((entry ? entry->committed->id : 0) == model.stored[name],
                "after a crash, t%d would not be what its clients were told", name);
    }
    cluster_destroy(restarted);
    arena_free(&arena);
}
