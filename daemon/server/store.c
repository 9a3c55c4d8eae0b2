/* Starting needs only to read the database. If it cannot be written then, each later write first
 * tries again what the start could not do: to create or migrate it, and to reserve job ids. */
#include "daemon/server/store.h"

#include <errno.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/base/arena.h"
#include "proto/base/hash.h"
#include "proto/base/log.h"
#include "proto/process/output.h"

enum {
    FORMAT_VERSION = 2,
    /* How long to wait for another program's lock on the database, such as a backup tool's. */
    LOCK_WAIT_MS = 60 * 1000,
};

/* This many ids are taken at the start and given back at a clean stop, so that no job waits for the
 * disk and yet a crash cannot make an id repeat. */
#define RESERVED_JOB_IDS 100000000000LL
/* A daemon that cannot take them starts at a random place among so many ids beyond them. */
#define UNRESERVED_JOB_IDS (1LL << 44)

struct store {
    struct arena arena;
    const char *path;
    int folder;
    sqlite3 *database; /* after the start, NULL for as long as it has not been possible to write */
    int failure;       /* SQLite's last error code */
    int64_t cluster, first_job;
};

static bool fail_with_sqlite(struct store *store, struct error *error)
{
    int code = store->failure = sqlite3_errcode(store->database);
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
    return has_row || columns == 0 || fail(error, ERROR_INVALID, "%s is damaged", store->path);
}

static bool lock_folder(struct store *store, const char *folder, struct error *error)
{
    bool made = mkdir(folder, 0700) == 0;
    if (!made && errno != EEXIST)
        return fail(error, error_code_of(errno), "cannot make %s: %s", folder, strerror(errno));
    store->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (store->folder < 0 || (made && !output_sync_name(store->folder, folder)))
        return fail(error, error_code_of(errno), "cannot open %s: %s", folder, strerror(errno));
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
    return sound || fail(error, ERROR_INVALID, "%s is damaged", store->path);
}

static bool connect_to(struct store *store, const char *name, int flags, struct error *error)
{
    if (sqlite3_open_v2(name, &store->database, flags, NULL) != SQLITE_OK)
        return fail_with_sqlite(store, error);
    sqlite3_busy_timeout(store->database, LOCK_WAIT_MS);
    return true;
}

static void disconnect(struct store *store)
{
    sqlite3_close(store->database);
    store->database = NULL;
}

/* Whether SQLite's last failure was the disk's, which may be mended while the daemon runs. */
static bool disk_is_at_fault(const struct store *store)
{
    return store->failure == SQLITE_FULL || store->failure == SQLITE_IOERR ||
           store->failure == SQLITE_READONLY || store->failure == SQLITE_CANTOPEN;
}

static bool read_state(struct store *store, struct records *records, struct error *error)
{
    int64_t format = 0;
    if (!query(store, "PRAGMA user_version", 0, &format, 1, error))
        return false;
    if (format > FORMAT_VERSION)
        return fail(error, ERROR_INVALID,
                    "%s has format %ld, from a newer tshardd; this one reads %d", store->path,
                    format, FORMAT_VERSION);
    if (format == 0)
        return true;
    int64_t counters[2] = {0};
    records->count = 0;
    if (!read_records(store, records, error) ||
        !query(store, "SELECT cluster, next_job FROM counters", 0, counters, 2, error))
        return false;
    store->cluster = counters[0];
    store->first_job = counters[1];
    return true;
}

static const char *uri_of(struct store *store, const char *parameters)
{
    char *escaped = arena_allocate(&store->arena, 3, strlen(store->path) + 1);
    for (size_t i = 0; store->path[i]; i++)
        snprintf(escaped + 3 * i, 4, "%%%02x", (unsigned char)store->path[i]);
    return arena_format(&store->arena, "file:%s?%s", escaped, parameters);
}

/* Even to read, SQLite makes a log and an index of it beside the database. In exclusive mode it
 * keeps the index in memory, and an immutable database needs no log. The lock on the folder stands
 * in for SQLite's own, which a file that is open only for reading cannot take. */
static bool read_without_writing(struct store *store, struct records *records, struct error *error)
{
    bool has_log = access(arena_format(&store->arena, "%s-wal", store->path), F_OK) == 0;
    disconnect(store);
    store->failure = SQLITE_OK;
    if (!connect_to(store, uri_of(store, has_log ? "vfs=unix-none" : "immutable=1"),
                    SQLITE_OPEN_READONLY | SQLITE_OPEN_URI, error))
        return false;
    sqlite3_db_config(store->database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    bool read = execute(store, "PRAGMA locking_mode = EXCLUSIVE", error) &&
                read_state(store, records, error);
    disconnect(store);
    return read;
}

static bool create_schema(struct store *store, struct error *error)
{
    return execute(store,
                   "CREATE TABLE counters (cluster INTEGER NOT NULL, next_job INTEGER NOT NULL)",
                   error) &&
           execute(store,
                   "CREATE TABLE records (key TEXT PRIMARY KEY, data BLOB NOT NULL, checksum "
                   "INTEGER NOT NULL)",
                   error) &&
           query(store, "INSERT INTO counters VALUES (?, 1)", store->cluster, NULL, 0, error);
}

/* Format 1 counted the daemon's starts. Its records are all valid in format 2. */
static bool update_schema(struct store *store, struct error *error)
{
    int64_t format = 0;
    return query(store, "PRAGMA user_version", 0, &format, 1, error) &&
           (format != 0 || create_schema(store, error)) &&
           (format != 1 || execute(store, "ALTER TABLE counters DROP COLUMN epoch", error)) &&
           execute(store, "PRAGMA user_version = 2", error);
}

/* A connection that was opened on a read-only disk stays read-only, so a failure closes it. */
static bool begin_writing(struct store *store, struct error *error)
{
    bool began =
        (store->database || connect_to(store, store->path, SQLITE_OPEN_READWRITE, error)) &&
        execute(store, "PRAGMA journal_mode = WAL", error) &&
        execute(store, "PRAGMA synchronous = FULL", error) &&
        execute(store, "BEGIN IMMEDIATE", error) && update_schema(store, error) &&
        query(store, "UPDATE counters SET next_job = ?", store->first_job + RESERVED_JOB_IDS, NULL,
              0, error) &&
        execute(store, "COMMIT", error);
    if (!began)
        disconnect(store);
    return began;
}

static bool start(struct store *store, uint64_t seed, struct records *records, struct error *error)
{
    store->cluster = (int64_t)(seed | 1);
    store->first_job = 1;
    if (!(connect_to(store, store->path, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, error) &&
          read_state(store, records, error)) &&
        !(disk_is_at_fault(store) && read_without_writing(store, records, error)))
        return false;
    if (begin_writing(store, error))
        return true;
    if (!disk_is_at_fault(store) && store->failure != SQLITE_BUSY)
        return false;
    log_event(LOG_ERR, "%s; starting all the same, to serve and save the tensors", error->message);
    store->first_job += RESERVED_JOB_IDS + (int64_t)(seed % UNRESERVED_JOB_IDS);
    return true;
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
    /* A backup that is reading keeps the log from being emptied, and is not waited for. */
    sqlite3_busy_timeout(database, 0);
    int status = sqlite3_wal_checkpoint_v2(database, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    sqlite3_busy_timeout(database, LOCK_WAIT_MS);
    if (status != SQLITE_OK)
        sqlite3_exec(database, "UPDATE counters SET next_job = next_job + 1", NULL, NULL, NULL);
}

bool store_write(struct store *store, const struct record *records, size_t count,
                 struct error *error)
{
    if (!store->database && !begin_writing(store, error))
        return false;
    sqlite3 *database = store->database;
    sqlite3_stmt *put = NULL;
    sqlite3_stmt *remove = NULL;
    bool written = sqlite3_exec(database, "BEGIN IMMEDIATE", NULL, NULL, NULL) == SQLITE_OK &&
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
    if (!lock_folder(store, folder, error) || !start(store, options->seed, records, error)) {
        /* No restart mends a damaged file. */
        if (store->failure == SQLITE_CORRUPT || store->failure == SQLITE_NOTADB)
            error->code = ERROR_INVALID;
        store_free(store);
        return NULL;
    }
    options->cluster = store->cluster;
    options->first_job = store->first_job;
    return store;
}

void store_close(struct store *store, uint64_t next_job)
{
    struct error error;
    if (store->database &&
        !query(store, "UPDATE counters SET next_job = ?", (int64_t)next_job, NULL, 0, &error))
        log_event(LOG_INFO, "%s; job ids will skip ahead", error.message);
    store_free(store);
}
