#include "daemon/server/store.h"

#include <errno.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/arena.h"
#include "proto/log.h"

enum {
    FORMAT_VERSION = 1
};

/* Taken at the start and given back at a clean stop, so that no job waits for the disk and yet a
 * crash cannot make an id repeat. */
#define RESERVED_JOB_IDS 100000000000LL

struct store {
    struct arena arena;
    const char *path;
    int folder;
    sqlite3 *database;
};

/* Runs one statement with `number` bound, if it has a parameter, and gives its first row. */
static bool query(struct store *store, const char *sql, int64_t number, int64_t *row, int columns,
                  struct error *error)
{
    sqlite3_stmt *statement = NULL;
    int status = sqlite3_prepare_v2(store->database, sql, -1, &statement, NULL);
    if (status == SQLITE_OK && sqlite3_bind_parameter_count(statement) > 0)
        status = sqlite3_bind_int64(statement, 1, number);
    if (status == SQLITE_OK)
        status = sqlite3_step(statement);
    bool has_row = status == SQLITE_ROW;
    for (int i = 0; has_row && i < columns; i++)
        row[i] = sqlite3_column_int64(statement, i);
    if (sqlite3_finalize(statement) != SQLITE_OK || (!has_row && status != SQLITE_DONE))
        return fail(error, ERROR_SYSTEM, "cannot use %s: %s", store->path,
                    sqlite3_errmsg(store->database));
    return has_row || columns == 0 || fail(error, ERROR_SYSTEM, "%s is damaged", store->path);
}

static bool lock_folder(struct store *store, const char *folder, struct error *error)
{
    if (mkdir(folder, 0700) != 0 && errno != EEXIST)
        return fail(error, ERROR_SYSTEM, "cannot make %s: %s", folder, strerror(errno));
    store->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (store->folder < 0)
        return fail(error, ERROR_SYSTEM, "cannot open %s: %s", folder, strerror(errno));
    return flock(store->folder, LOCK_EX | LOCK_NB) == 0 ||
           fail(error, ERROR_BUSY, "another tshardd is using %s", folder);
}

static bool begin_epoch(struct store *store, int64_t counters[2], struct error *error)
{
    static const char *const schema[] = {
        "CREATE TABLE counters (epoch INTEGER NOT NULL, next_job INTEGER NOT NULL)",
        "INSERT INTO counters VALUES (0, 1)", "PRAGMA user_version = 1"};
    if (sqlite3_open(store->path, &store->database) != SQLITE_OK)
        return fail(error, ERROR_SYSTEM, "cannot open %s: %s", store->path,
                    sqlite3_errmsg(store->database));
    int64_t version;
    if (!query(store, "BEGIN", 0, NULL, 0, error) ||
        !query(store, "PRAGMA user_version", 0, &version, 1, error))
        return false;
    if (version > FORMAT_VERSION)
        return fail(error, ERROR_INVALID,
                    "%s has format %ld, from a newer tshardd; this one reads %d", store->path,
                    version, FORMAT_VERSION);
    for (size_t i = 0; version == 0 && i < COUNT_OF(schema); i++)
        if (!query(store, schema[i], 0, NULL, 0, error))
            return false;
    return query(store, "SELECT epoch + 1, next_job FROM counters", 0, counters, 2, error) &&
           query(store, "UPDATE counters SET epoch = epoch + 1, next_job = next_job + ?",
                 RESERVED_JOB_IDS, NULL, 0, error) &&
           query(store, "COMMIT", 0, NULL, 0, error);
}

static void store_free(struct store *store)
{
    sqlite3_close(store->database);
    if (store->folder >= 0)
        close(store->folder);
    arena_free(&store->arena);
    free(store);
}

struct store *store_open(const char *folder, uint64_t *epoch, uint64_t *first_job,
                         struct error *error)
{
    struct store *store = heap_allocate(1, sizeof *store);
    store->folder = -1;
    store->path = arena_format(&store->arena, "%s/tshard.db", folder);
    int64_t counters[2];
    if (!lock_folder(store, folder, error) || !begin_epoch(store, counters, error)) {
        store_free(store);
        return NULL;
    }
    *epoch = counters[0];
    *first_job = counters[1];
    return store;
}

void store_close(struct store *store, uint64_t next_job)
{
    struct error error;
    if (!query(store, "UPDATE counters SET next_job = ?", (int64_t)next_job, NULL, 0, &error))
        log_event(LOG_INFO, "%s; job ids will skip ahead", error.message);
    store_free(store);
}
