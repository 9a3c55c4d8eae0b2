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
#include "proto/hash.h"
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

static bool fail_with_sqlite(const struct store *store, struct error *error)
{
    int code = sqlite3_errcode(store->database);
    return fail(error, ERROR_SYSTEM, "the daemon's state, %s, %s: %s", store->path,
                code == SQLITE_CORRUPT || code == SQLITE_NOTADB ? "is damaged" : "cannot be used",
                sqlite3_errmsg(store->database));
}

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
        return fail_with_sqlite(store, error);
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

static bool execute(struct store *store, const char *sql, struct error *error)
{
    return query(store, sql, 0, NULL, 0, error);
}

/* SQLite checks its own structure, but not the bytes of a row. */
static int64_t checksum_of(const struct record *record)
{
    uint64_t hash = hash_add(HASH_START, record->key, strlen(record->key));
    return (int64_t)hash_add(hash, record->data.data, record->data.len);
}

static bool read_records(struct store *store, struct records *records, struct error *error)
{
    int64_t sound = 0;
    if (!query(store, "SELECT quick_check = 'ok' FROM pragma_quick_check", 0, &sound, 1, error))
        return false;
    sqlite3_stmt *rows = NULL;
    int status = sqlite3_prepare_v2(
        store->database, "SELECT key, data, checksum FROM records ORDER BY key", -1, &rows, NULL);
    while (sound && status == SQLITE_OK && sqlite3_step(rows) == SQLITE_ROW) {
        const char *key = (const char *)sqlite3_column_text(rows, 0);
        const void *data = sqlite3_column_blob(rows, 1);
        size_t size = sqlite3_column_bytes(rows, 1);
        const struct record record = {arena_string(&records->arena, key ? key : ""),
                                      {size, arena_copy(&records->arena, data, size)}};
        sound = checksum_of(&record) == sqlite3_column_int64(rows, 2);
        *ARENA_APPEND(&records->arena, records->items, records->count) = record;
    }
    if (sqlite3_finalize(rows) != SQLITE_OK || status != SQLITE_OK)
        return fail_with_sqlite(store, error);
    return sound || fail(error, ERROR_SYSTEM, "%s is damaged", store->path);
}

static bool create_schema(struct store *store, int64_t cluster, struct error *error)
{
    return execute(store,
                   "CREATE TABLE counters (cluster INTEGER NOT NULL, epoch INTEGER NOT NULL, "
                   "next_job INTEGER NOT NULL)",
                   error) &&
           execute(store,
                   "CREATE TABLE records (key TEXT PRIMARY KEY, data BLOB NOT NULL, checksum "
                   "INTEGER NOT NULL)",
                   error) &&
           query(store, "INSERT INTO counters VALUES (?, 0, 1)", cluster, NULL, 0, error) &&
           execute(store, "PRAGMA user_version = 1", error);
}

static bool begin_epoch(struct store *store, struct cluster_options *options,
                        struct records *records, struct error *error)
{
    if (sqlite3_open(store->path, &store->database) != SQLITE_OK)
        return fail_with_sqlite(store, error);
    int64_t version = 0;
    if (!query(store, "PRAGMA user_version", 0, &version, 1, error))
        return false;
    if (version > FORMAT_VERSION)
        return fail(error, ERROR_INVALID,
                    "%s has format %ld, from a newer tshardd; this one reads %d", store->path,
                    version, FORMAT_VERSION);
    int64_t counters[3] = {0};
    if ((version != 0 && !read_records(store, records, error)) ||
        !execute(store, "PRAGMA journal_mode = WAL", error) ||
        !execute(store, "PRAGMA synchronous = FULL", error) || !execute(store, "BEGIN", error) ||
        (version == 0 && !create_schema(store, (int64_t)(options->seed | 1), error)) ||
        !query(store, "SELECT cluster, epoch + 1, next_job FROM counters", 0, counters, 3, error))
        return false;
    options->cluster = counters[0];
    options->epoch = counters[1];
    options->first_job = counters[2];
    return query(store, "UPDATE counters SET epoch = epoch + 1, next_job = next_job + ?",
                 RESERVED_JOB_IDS, NULL, 0, error) &&
           execute(store, "COMMIT", error);
}

static bool write_record(sqlite3_stmt *put, sqlite3_stmt *remove, const struct record *record)
{
    sqlite3_stmt *statement = record->data.data ? put : remove;
    sqlite3_bind_text(statement, 1, record->key, -1, SQLITE_STATIC);
    if (record->data.data) {
        sqlite3_bind_blob64(statement, 2, record->data.data, record->data.len, SQLITE_STATIC);
        sqlite3_bind_int64(statement, 3, checksum_of(record));
    }
    return sqlite3_step(statement) == SQLITE_DONE && sqlite3_reset(statement) == SQLITE_OK;
}

/* A commit whose sync failed is whole in the log, and recovery after a crash would take it. So the
 * log is emptied, or else the commit's first page is written over, though neither may sync. */
static void erase_failed_commit(sqlite3 *database)
{
    if (sqlite3_exec(database, "PRAGMA wal_checkpoint(TRUNCATE)", NULL, NULL, NULL) != SQLITE_OK)
        sqlite3_exec(database, "UPDATE counters SET next_job = next_job + 1", NULL, NULL, NULL);
}

bool store_write(struct store *store, const struct record *records, size_t count,
                 struct error *error)
{
    sqlite3 *database = store->database;
    sqlite3_stmt *put = NULL;
    sqlite3_stmt *remove = NULL;
    bool written = sqlite3_exec(database, "BEGIN", NULL, NULL, NULL) == SQLITE_OK &&
                   sqlite3_prepare_v2(database, "REPLACE INTO records VALUES (?, ?, ?)", -1, &put,
                                      NULL) == SQLITE_OK &&
                   sqlite3_prepare_v2(database, "DELETE FROM records WHERE key = ?", -1, &remove,
                                      NULL) == SQLITE_OK;
    for (size_t i = 0; i < count && written; i++)
        written = write_record(put, remove, &records[i]);
    written = (written && sqlite3_exec(database, "COMMIT", NULL, NULL, NULL) == SQLITE_OK) ||
              fail_with_sqlite(store, error);
    bool may_be_logged = !written && sqlite3_errcode(database) == SQLITE_IOERR;
    sqlite3_finalize(put);
    sqlite3_finalize(remove);
    if (!sqlite3_get_autocommit(database))
        sqlite3_exec(database, "ROLLBACK", NULL, NULL, NULL);
    if (may_be_logged)
        erase_failed_commit(database);
    return written;
}

static void store_free(struct store *store)
{
    sqlite3_close(store->database);
    if (store->folder >= 0)
        close(store->folder);
    arena_free(&store->arena);
    free(store);
}

struct store *store_open(const char *folder, struct cluster_options *options,
                         struct records *records, struct error *error)
{
    struct store *store = heap_allocate(1, sizeof *store);
    store->folder = -1;
    store->path = arena_format(&store->arena, "%s/tshard.db", folder);
    if (!lock_folder(store, folder, error) || !begin_epoch(store, options, records, error)) {
        store_free(store);
        return NULL;
    }
    return store;
}

void store_close(struct store *store, uint64_t next_job)
{
    struct error error;
    if (!query(store, "UPDATE counters SET next_job = ?", (int64_t)next_job, NULL, 0, &error))
        log_event(LOG_INFO, "%s; job ids will skip ahead", error.message);
    store_free(store);
}
