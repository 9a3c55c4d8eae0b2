/* A spare takes a dead rank's place. */
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "tests/cluster/support/checkpoint.h"

static const char *load_sharded(const struct group *group, struct array w)
{
    const char *path = test_path("data/w.safetensors");
    safetensors_write(path, (struct model){&(struct entry){"w", w}, 1});
    job_succeed(LOAD(path, group, .place_count = 1, .place_patterns = STRINGS("w"),
                     .placements = STRINGS("shard(0)")));
    return path;
}

static void await_trouble(const char *words)
{
    for (bool found = false; !found; keep_waiting(words)) {
        const tshard_cluster_info *info;
        MUST(tshard_cluster_show(client, &info));
        for (size_t i = 0; i < info->trouble_count; i++)
            found |= strstr(info->troubles[i], words) != NULL;
        tshard_free(info);
    }
}

START_TEST(a_spare_takes_the_place_and_the_dead_rank_returns_as_a_spare)
{
    const struct group *all = CLUSTER_START(4, .spares = 1, .nodes = "aabc", .communicators = 2);
    const struct group *pair = GROUP("pair", FLAT, 2, 0);
    struct array w = array_noise(DTYPE_F32, SHAPE(10, 7));
    load_sharded(all, w);
    put(pair, "copied", w, "replicate");
    put(all, "only", w, "shard(0)");
    expect_sharded("w", all, 0, w);
    ck_assert(rank_info(3).spare && rank_info(3).memory_used == 0);

    agent_kill(2);
    all = await_group("default", "[0, 1, 3]");
    expect_sharded("w", all, 0, w);
    expect_bytes("copied", only_result(job_succeed(get_submit("copied", 0))), w);
    EXPECT_FAILURE(TRY("return only"), TSHARD_LOST, "rank 3", "no replica and no file");
    expect_group_works(await_group("pair", "[3, 0]"));

    /* The roles are the daemon's, and outlast both its restart and the agents' flags. */
    put(all, "only", w, "replicate");
    daemon_stop(SIGKILL);
    agent_launch(2);
    daemon_start("state");
    for (int rank = 0; rank < 4; rank++)
        await_rank(rank, "ready");
    ck_assert(rank_info(2).spare && !rank_info(3).spare);
    agent_kill(0);
    expect_sharded("w", await_group("default", "[2, 1, 3]"), 0, w);
    expect_bytes("copied", only_result(job_succeed(get_submit("copied", 1))), w);
}
END_TEST

START_TEST(a_silent_rank_is_replaced_only_once_all_of_its_shards_have_been_read)
{
    const struct group *all =
        CLUSTER_START(3, .spares = 1, .communicators = 2, .heartbeat_timeout = "4s");
    struct array w = array_noise(DTYPE_F32, SHAPE(10, 7));
    const char *path = load_sharded(all, w), *away = test_path("away");
    ck_assert_int_eq(rename(path, away), 0);
    put(all, "only", w, "shard(0)");
    agent_freeze(1);
    await_rank(1, "down");
    while (rank_info(1).state_age_ms < 3000)
        keep_waiting("a spare to have had its chance");
    ck_assert_str_eq(describe("only").state, "unavailable");
    ck_assert(rank_info(2).spare);
    await_trouble("the only copy of \"only\"");

    delete_tensors("only");
    await_trouble(path);
    ck_assert_str_eq(describe("w").state, "unavailable");
    ck_assert(rank_info(2).spare);

    ck_assert_int_eq(rename(away, path), 0);
    expect_sharded("w", await_group("default", "[0, 2]"), 0, w);
    agent_thaw(1);
    await_rank(1, "ready");
    while (rank_info(1).memory_used > 0 || rank_info(1).memory_allocated > 0)
        keep_waiting("the replaced rank to hold nothing");
    ck_assert(rank_info(1).spare);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("spares");
    TCase *tests = cluster_add_case(suite, "spares");
    tcase_add_test(tests, a_spare_takes_the_place_and_the_dead_rank_returns_as_a_spare);
    tcase_add_test(tests, a_silent_rank_is_replaced_only_once_all_of_its_shards_have_been_read);
    return suite;
}
