/* A state folder that is wrong, in use, newer, damaged or full. None of them destroys anything. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sqlite3.h>
#include <string.h>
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
static void expect_daemon_refuses(const char *cause)
{
    struct array before = file_read(database_path());
    struct command command = daemon_command(TEXT("ipc://%s", test_path("other.sock")), "state");
    command.log = test_path("log");
    ck_assert_int_eq(process_wait(command_start(command)), 1);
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
    expect_daemon_refuses("another tshardd");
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
    expect_daemon_refuses(harms[_i].cause);
    file_write(database_path(), backup.data, array_bytes(backup));
    daemon_start("state");
    expect_sharded("weights", all, 0, weights);
}
END_TEST

static void fill_disk(const char *path)
{
    static const char block[4096];
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    while (write(file, block, sizeof block) > 0)
        continue;
    ck_assert_int_eq(errno, ENOSPC);
    close(file);
}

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
    return suite;
}
