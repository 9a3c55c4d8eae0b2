/* A state folder that is wrong, in use, newer, damaged, full, read-only or locked. None of them
 * destroys anything. */
#include <signal.h>
#include <sqlite3.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "tests/cluster/support/checkpoint.h"

static const struct group *all;
static struct array weights;

static void start_with_weights(void)
{
    all = CLUSTER_START(2, .agent_logs = true);
    weights = array_noise(DTYPE_F32, SHAPE(9, 5));
    put(all, "weights", weights, "shard(0)");
}

static const char *database_path(void)
{
    return test_path("state/tshard.db");
}

/* Another daemon on the cluster's state exits, says why, and leaves the database as it was. */
static void expect_daemon_refuses(const char *cause, int status)
{
    struct array before = file_read(database_path());
    struct command command = daemon_command(TEXT("ipc://%s", test_path("other.sock")), "state");
    command.log = test_path("log");
    ck_assert_int_eq(process_wait(command_start(command)), status);
    struct outcome said = {TSHARD_SYSTEM, file_read(command.log).data};
    EXPECT_FAILURE(said, ANY_FAILURE, test_path("state"), cause);
    expect_bytes("the database", file_read(database_path()), before);
}

START_TEST(agents_outwait_a_daemon_on_an_empty_folder)
{
    start_with_weights();
    daemon_stop(SIGKILL);
    daemon_start("empty");
    for (int rank = 0; rank < all->size; rank++) {
        const char *log = test_path(TEXT("rank-%d.log", rank));
        while (!strstr(file_read(log).data, "trying again"))
            keep_waiting("an agent to be turned away");
    }
    ck_assert_uint_eq(tensor_count(), 0);
    daemon_stop(SIGTERM);
    daemon_start("state");
    expect_sharded("weights", all, 0, weights);
}
END_TEST

START_TEST(a_second_daemon_on_the_same_state_is_refused)
{
    start_with_weights();
    expect_daemon_refuses("another tshardd", 1);
    RUN("store second = weights");
    daemon_stop(SIGKILL);
    daemon_start("state");
    expect_sharded("second", all, 0, weights);
}
END_TEST

static void make_newer(struct array bytes)
{
    (void)bytes;
    sqlite3 *database;
    ck_assert_int_eq(sqlite3_open(database_path(), &database), SQLITE_OK);
    ck_assert_int_eq(sqlite3_exec(database, "PRAGMA user_version = 99", NULL, NULL, NULL),
                     SQLITE_OK);
    sqlite3_close(database);
}

static void spoil_header(struct array bytes)
{
    memset(bytes.data, 'x', 64);
    file_write(database_path(), bytes.data, array_bytes(bytes));
}

static void cut_short(struct array bytes)
{
    file_write(database_path(), bytes.data, array_bytes(bytes) / 2);
}

/* SQLite itself sees nothing wrong with this. */
static void change_a_record(struct array bytes)
{
    int changed = 0;
    for (char *at; (at = memmem(bytes.data, array_bytes(bytes), "shard(0)", 8)); changed++)
        at[6] = '1';
    ck_assert_int_gt(changed, 0);
    file_write(database_path(), bytes.data, array_bytes(bytes));
}

static const struct {
    void (*apply)(struct array bytes);
    const char *cause;
} harms[] = {
    {make_newer, "newer"},
    {spoil_header, "damaged"},
    {cut_short, "damaged"},
    {change_a_record, "damaged"},
};

START_TEST(a_newer_or_damaged_database_is_refused_and_a_backup_serves)
{
    start_with_weights();
    daemon_stop(SIGTERM);
    struct array backup = file_read(database_path());
    harms[_i].apply(file_read(database_path()));
    expect_daemon_refuses(harms[_i].cause, 2);
    file_write(database_path(), backup.data, array_bytes(backup));
    daemon_start("state");
    expect_sharded("weights", all, 0, weights);
}
END_TEST

static void expect_full(struct outcome outcome)
{
    EXPECT_FAILURE(outcome, TSHARD_SYSTEM, "full");
}

static void expect_unchanged(const struct group *spare)
{
    expect_sharded("weights", all, 0, weights);
    ck_assert_uint_eq(tensor_count(), 1);
    expect_group_works(spare);
    EXPECT_FAILURE(TRY("return ones([1])", &(struct group){"new"}), TSHARD_NOT_FOUND, "new");
    await_memory_used((int64_t)array_bytes(weights));
}

START_TEST(a_full_disk_refuses_changes_until_there_is_room)
{
    make_folder(test_path("state"));
    mount_private_tmpfs(test_path("state"), "1m");
    start_with_weights();
    const struct group *spare = GROUP("spare", FLAT, 1);
    fill_disk(test_path("state/filler"));

    expect_full(TRY("store weights = weights * 2"));
    expect_full(TRY("store other = weights"));
    tshard_selection selection = {sizeof selection, STRINGS("weights"), 1};
    expect_full(outcome_of(tshard_delete(client, &selection, NULL, NULL)));
    tshard_group_options one = {sizeof one, .rank_count = 1};
    expect_full(outcome_of(tshard_group_create(client, "new", &one, NULL)));
    expect_full(outcome_of(tshard_group_delete(client, "spare")));
    expect_unchanged(spare);

    ck_assert_int_eq(unlink(test_path("state/filler")), 0);
    RUN("store other = weights");
    delete_tensors("other");
    GROUP("later", FLAT, 0);
    daemon_stop(SIGKILL);
    daemon_start("state");
    expect_unchanged(spare);
    MUST(tshard_group_delete(client, "later"));
}
END_TEST

static void set_disk_broken(bool is_read_only, bool broken)
{
    if (is_read_only)
        ck_assert_int_eq(
            mount(NULL, test_path("state"), NULL, MS_REMOUNT | (broken ? MS_RDONLY : 0), NULL), 0);
    else if (broken)
        fill_disk(test_path("state/filler"));
    else
        ck_assert_int_eq(unlink(test_path("state/filler")), 0);
}

/* The disk is full or read-only, and the last daemon stopped cleanly or left its log behind. */
START_TEST(a_daemon_starts_on_a_disk_that_it_cannot_write_and_saves)
{
    bool is_read_only = _i & 1;
    make_folder(test_path("state"));
    mount_private_tmpfs(test_path("state"), "1m");
    start_with_weights();
    uint64_t ids[3] = {RUN("return weights").id};
    daemon_stop(_i & 2 ? SIGKILL : SIGTERM);
    set_disk_broken(is_read_only, true);
    /* Twice, since neither start leaves a trace for the next to count on from. */
    for (int start = 1; start <= 2; start++) {
        if (start == 2)
            daemon_stop(SIGKILL);
        daemon_start("state");
        ids[start] = RUN("keep mine = weights + 1").id;
        expect_sharded("weights", all, 0, weights);
    }
    ck_assert(ids[1] > ids[0] && ids[2] > ids[0] && ids[1] != ids[2]);
    const char *path = test_path("data/rescued.safetensors");
    job_succeed(SAVE(path, 0));
    expect_bytes("the file", model_find(safetensors_read(path), "weights"), weights);
    EXPECT_FAILURE(TRY("store other = weights * 2"), TSHARD_SYSTEM, database_path());

    set_disk_broken(is_read_only, false);
    uint64_t last = RUN("store other = weights * 1").id;
    daemon_stop(SIGKILL);
    daemon_start("state");
    ck_assert_uint_gt(RUN("return other").id, last);
    expect_sharded("weights", all, 0, weights);
}
END_TEST

START_TEST(a_first_daemon_on_a_full_disk_creates_its_database_when_there_is_room)
{
    make_folder(test_path("state"));
    mount_private_tmpfs(test_path("state"), "1m");
    set_disk_broken(false, true);
    all = CLUSTER_START(1);
    expect_full(TRY("store t = ones([2])"));
    set_disk_broken(false, false);
    RUN("store t = ones([2])");
    daemon_stop(SIGKILL);
    daemon_start("state");
    expect_equal("t", get("t"), ARRAY(DTYPE_F32, SHAPE(2), 1, 1));
}
END_TEST

static sqlite3 *lock_database(const char *how)
{
    sqlite3 *database;
    ck_assert_int_eq(sqlite3_open(database_path(), &database), SQLITE_OK);
    sqlite3_busy_timeout(database, 10000);
    ck_assert_int_eq(sqlite3_exec(database, how, NULL, NULL, NULL), SQLITE_OK);
    return database;
}

START_TEST(a_store_waits_for_another_programs_lock_and_other_jobs_go_on)
{
    start_with_weights();
    sqlite3 *backup = lock_database("BEGIN IMMEDIATE");
    tshard_job *job = SUBMIT("store second = weights");
    await_job(job, "queued");
    tshard_client *other = cluster_connect();
    expect_bytes("weights", EVALUATE("return weights", .client = other), weights);
    tshard_close(other);
    sqlite3_close(backup);
    job_succeed(job);
    expect_sharded("second", all, 0, weights);
}
END_TEST

/* Its first job, so that no job id gives the other state away. */
START_TEST(a_daemon_on_another_folder_does_not_say_that_a_job_never_ran)
{
    CLUSTER_START(1);
    agent_freeze(0);
    tshard_job *job = SUBMIT("store t = ones([2])");
    await_job(job, "running");
    daemon_stop(SIGKILL);
    daemon_start("other");
    EXPECT_FAILURE(job_finish(job), TSHARD_UNREACHABLE, "another state folder", "unknown");
    agent_kill(0);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("state");
    TCase *tests = cluster_add_case(suite, "state");
    tcase_add_test(tests, agents_outwait_a_daemon_on_an_empty_folder);
    tcase_add_test(tests, a_daemon_on_another_folder_does_not_say_that_a_job_never_ran);
    tcase_add_test(tests, a_second_daemon_on_the_same_state_is_refused);
    tcase_add_loop_test(tests, a_newer_or_damaged_database_is_refused_and_a_backup_serves, 0,
                        COUNT_OF(harms));
    tcase_add_test(tests, a_full_disk_refuses_changes_until_there_is_room);
    tcase_add_loop_test(tests, a_daemon_starts_on_a_disk_that_it_cannot_write_and_saves, 0, 4);
    tcase_add_test(tests, a_first_daemon_on_a_full_disk_creates_its_database_when_there_is_room);
    tcase_add_test(tests, a_store_waits_for_another_programs_lock_and_other_jobs_go_on);
    return suite;
}
