/* The daemon's database, on a disk that takes writes but fails to sync them, and under
 * another program's lock. */
#include <sqlite3.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/server/store.h"
#include "tests/suite.h"

static sqlite3_vfs *real_system;
static const sqlite3_io_methods *real_log;
static int syncs_to_fail;

static int sync_log(sqlite3_file *file, int flags)
{
    return syncs_to_fail-- > 0 ? SQLITE_IOERR_FSYNC : real_log->xSync(file, flags);
}

static int open_file(sqlite3_vfs *system, const char *name, sqlite3_file *file, int flags, int *got)
{
    (void)system;
    static sqlite3_io_methods methods;
    int status = real_system->xOpen(real_system, name, file, flags, got);
    if (status == SQLITE_OK && flags & SQLITE_OPEN_WAL) {
        real_log = file->pMethods;
        methods = *real_log;
        methods.xSync = sync_log;
        file->pMethods = &methods;
    }
    return status;
}

static bool write_key(struct store *store, const char *key)
{
    struct error error;
    return store_write(store, &(struct record){key, {1, (uint8_t *)"x"}}, 1, &error);
}

/* Ends the process without closing the database, with 0 if only the second write failed. */
static void write_and_crash(const char *folder, int failures)
{
    real_system = sqlite3_vfs_find(NULL);
    sqlite3_vfs system = *real_system;
    system.zName = "failing";
    system.xOpen = open_file;
    sqlite3_vfs_register(&system, true);
    struct error error;
    struct store *store =
        store_open(folder, &(struct cluster_options){0}, &(struct records){0}, &error);
    bool first = store && write_key(store, "saved");
    syncs_to_fail = failures;
    _exit(!first || write_key(store, "refused"));
}

/* The disk recovers at once, or never. */
START_TEST(a_write_that_was_reported_failed_does_not_come_back_after_a_crash)
{
    char folder[] = "/tmp/tshard-store-XXXXXX";
    ck_assert(mkdtemp(folder));
    pid_t child = fork();
    if (child == 0)
        write_and_crash(folder, _i ? 1000 : 1);
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);

    struct error error;
    struct records records = {0};
    struct store *store = store_open(folder, &(struct cluster_options){0}, &records, &error);
    ck_assert_msg(store, "%s", error.message);
    store_close(store, 1);
    unlink(arena_format(&records.arena, "%s/tshard.db", folder));
    rmdir(folder);
    ck_assert_uint_eq(records.count, 1);
    ck_assert_str_eq(records.items[0].key, "saved");
    arena_free(&records.arena);
}
END_TEST

static sqlite3 *lock_holder;

/* SQLite sleeps only to wait for a lock, so this is the moment to give it up. */
static int release_lock(sqlite3_vfs *system, int microseconds)
{
    (void)system;
    sqlite3_close(lock_holder);
    lock_holder = NULL;
    return microseconds;
}

static void take_lock(const char *path, const char *how)
{
    ck_assert_int_eq(sqlite3_open(path, &lock_holder), SQLITE_OK);
    ck_assert_int_eq(sqlite3_exec(lock_holder, how, NULL, NULL, NULL), SQLITE_OK);
}

static const char *const locks[] = {
    "BEGIN IMMEDIATE",
    "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE",
    /* A backup that VACUUM INTO made has no log, and there a reader keeps writers out. */
    "PRAGMA journal_mode = DELETE; BEGIN; SELECT * FROM counters",
};

START_TEST(the_start_and_a_write_wait_for_a_lock)
{
    static sqlite3_vfs system;
    system = *sqlite3_vfs_find(NULL);
    system.zName = "releasing";
    system.xSleep = release_lock;
    sqlite3_vfs_register(&system, true);
    char folder[] = "/tmp/tshard-store-XXXXXX";
    ck_assert(mkdtemp(folder));
    struct error error;
    struct records records = {0};
    struct cluster_options options = {.seed = 5};
    const char *path = arena_format(&records.arena, "%s/tshard.db", folder);
    store_close(store_open(folder, &options, &records, &error), 42);

    take_lock(path, locks[_i]);
    struct store *store = store_open(folder, &options, &records, &error);
    ck_assert_msg(store, "%s", error.message);
    ck_assert(!lock_holder);
    ck_assert_uint_eq(options.first_job, 42);
    take_lock(path, locks[0]);
    ck_assert(write_key(store, "saved"));
    ck_assert(!lock_holder);
    store_close(store, 1);
    unlink(path);
    rmdir(folder);
    arena_free(&records.arena);
    sqlite3_vfs_unregister(&system);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("store");
    TCase *tests = suite_add_case(suite, "store");
    tcase_add_loop_test(tests, a_write_that_was_reported_failed_does_not_come_back_after_a_crash, 0,
                        2);
    tcase_add_loop_test(tests, the_start_and_a_write_wait_for_a_lock, 0, COUNT_OF(locks));
    return suite;
}
