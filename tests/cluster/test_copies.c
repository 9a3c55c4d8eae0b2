/* A daemon on an older or a forked copy of the state folder costs no shard, and mixes none up. */
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "tests/cluster/support/checkpoint.h"

static const struct group *all;
static struct array first, second, third;

/* The database and its log, as a backup takes them while nothing is being written. */
static void copy_state(const char *from, const char *to)
{
    static const char *const files[] = {"tshard.db", "tshard.db-wal"};
    make_folder(test_path(to));
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        const char *source = test_path(TEXT("%s/%s", from, files[i]));
        if (access(source, F_OK) != 0)
            continue;
        struct array bytes = file_read(source);
        file_write(test_path(TEXT("%s/%s", to, files[i])), bytes.data, array_bytes(bytes));
    }
}

static void switch_to(const char *state, int signal)
{
    daemon_stop(signal);
    daemon_start(state);
}

/* The folder "copy" has the tensor "first", as "state" does. */
static void start_and_copy(void)
{
    all = CLUSTER_START(2, .agent_logs = true);
    first = array_noise(DTYPE_F32, SHAPE(9, 5));
    second = array_noise(DTYPE_F32, SHAPE(9, 5));
    third = array_noise(DTYPE_F32, SHAPE(9, 5));
    put(all, "first", first, "shard(0)");
    daemon_stop(SIGTERM);
    copy_state("state", "copy");
    daemon_start("state");
}

static bool status_says(const char *words)
{
    const tshard_cluster_info *info;
    MUST(tshard_cluster_show(client, &info));
    bool found = false;
    for (size_t i = 0; i < info->trouble_count; i++)
        found |= strstr(info->troubles[i], words) != NULL;
    tshard_free(info);
    return found;
}

static void await_refusal(int rank)
{
    const char *log = test_path(TEXT("rank-%d.log", rank));
    while (!strstr(file_read(log).data, "an older or a forked copy") ||
           !status_says("an older or a forked copy"))
        keep_waiting("an agent to refuse the daemon");
    ck_assert(strstr(file_read(log).data, "newest --state-dir, or restart the agent"));
    ck_assert(status_says("newest --state-dir, or restart the agent"));
}

START_TEST(agents_keep_their_shards_from_an_older_copy)
{
    start_and_copy();
    put(all, "second", second, "shard(0)");
    switch_to("copy", _i ? SIGKILL : SIGTERM);
    await_refusal(0);
    await_refusal(1);
    ck_assert(strstr(await_tensor("first", "unavailable"), "refused the daemon's state folder"));
    if (_i) {
        /* The copy gets more revisions than the real folder has, which does not make it newer. */
        delete_tensors("first");
        GROUP("one", FLAT, 0);
        switch_to("copy", SIGKILL);
        while (!status_says("2 agents are waiting"))
            keep_waiting("both agents to refuse the fork");
    }
    switch_to("state", SIGKILL);
    expect_sharded("first", all, 0, first);
    expect_sharded("second", all, 0, second);
    ck_assert(!status_says("copy"));
}
END_TEST

START_TEST(a_database_that_lost_its_log_is_an_older_copy)
{
    start_and_copy();
    put(all, "first", second, "shard(0)");
    daemon_stop(SIGKILL);
    copy_state("state", "whole");
    ck_assert_int_eq(unlink(test_path("state/tshard.db-wal")), 0);
    daemon_start("state");
    await_refusal(0);
    switch_to("whole", SIGTERM);
    expect_sharded("first", all, 0, second);
}
END_TEST

START_TEST(a_copy_that_changes_nothing_leaves_the_real_folder_good)
{
    start_and_copy();
    switch_to("copy", SIGTERM);
    expect_sharded("first", all, 0, first);
    switch_to("state", SIGTERM);
    expect_sharded("first", all, 0, first);
}
END_TEST

/* Each daemon is the first to start after the copy was made, and does the same work. */
START_TEST(what_a_fresh_agent_got_from_a_copy_is_never_taken_for_another_tensor)
{
    start_and_copy();
    put(GROUP("one", FLAT, 1), "second", second, "replicate");
    daemon_stop(SIGTERM);
    agent_kill(1);
    daemon_start("copy");
    agent_restart(1);
    put(GROUP("one", FLAT, 1), "third", third, "replicate");
    switch_to("state", SIGTERM);
    await_refusal(1);
    await_tensor("second", "unavailable");
    switch_to("copy", SIGTERM);
    expect_bytes("third", get("third"), third);
    switch_to("state", SIGTERM);
    agent_kill(1);
    agent_restart(1);
    await_tensor("second", "lost");
}
END_TEST

START_TEST(restarted_agents_take_the_backup_and_rebuild_from_its_files)
{
    start_and_copy();
    job_succeed(SAVE(test_path("data/first.safetensors"), 0));
    daemon_stop(SIGTERM);
    copy_state("state", "backup");
    daemon_start("state");
    put(all, "first", second, "shard(0)");
    switch_to("backup", SIGTERM);
    for (int rank = 0; rank < all->size; rank++) {
        await_refusal(rank);
        agent_kill(rank);
        agent_restart(rank);
    }
    expect_sharded("first", all, 0, first);
    while (status_says("copy"))
        keep_waiting("the daemon to miss the old agents");
}
END_TEST

START_TEST(a_client_is_not_told_the_end_of_another_job_with_the_same_id)
{
    start_and_copy();
    await_tensor("first", "ready");
    agent_freeze(0);
    tshard_job *job = SUBMIT("store second = first + 1", .detach = true);
    uint64_t id = await_job(job, "running");
    switch_to("copy", SIGKILL);
    agent_thaw(0);
    tshard_client *other = cluster_connect();
    ck_assert_uint_eq(RUN("store third = first", .client = other).id, id);
    tshard_close(other);
    EXPECT_FAILURE(job_finish(job), TSHARD_UNREACHABLE, "another job", "unknown");
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("copies");
    TCase *tests = cluster_add_case(suite, "copies");
    tcase_add_loop_test(tests, agents_keep_their_shards_from_an_older_copy, 0, 2);
    tcase_add_test(tests, a_database_that_lost_its_log_is_an_older_copy);
    tcase_add_test(tests, a_copy_that_changes_nothing_leaves_the_real_folder_good);
    tcase_add_test(tests, what_a_fresh_agent_got_from_a_copy_is_never_taken_for_another_tensor);
    tcase_add_test(tests, restarted_agents_take_the_backup_and_rebuild_from_its_files);
    tcase_add_test(tests, a_client_is_not_told_the_end_of_another_job_with_the_same_id);
    return suite;
}
