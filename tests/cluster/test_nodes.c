/* Draining, undraining and removing nodes. */
#include <signal.h>
#include <string.h>

#include "tests/cluster/support/checkpoint.h"

typedef tshard_status node_call(tshard_client *client, const char *node,
                                const tshard_job_options *options, tshard_job **job);

static struct outcome change(node_call *call, const char *node)
{
    return outcome_of(call(client, node, NULL, NULL));
}

static void await_empty(int rank)
{
    while (rank_info(rank).memory_used > 0 || rank_info(rank).memory_allocated > 0)
        keep_waiting("a drained rank to hold nothing");
}

/* Another client's increments are queued before, during and after the change. */
static void change_while_counting(node_call *call, const char *node, int *count)
{
    enum {
        JOBS = 12
    };
    tshard_client *other = cluster_connect();
    tshard_job *jobs[JOBS], *job = NULL;
    for (int i = 0; i < JOBS; i++) {
        if (i == JOBS / 3)
            MUST(call(client, node, NULL, &job));
        jobs[i] = SUBMIT("m = n + 1; store n = m; return m", .client = other);
    }
    job_succeed(job);
    for (int i = 0; i < JOBS; i++) {
        double n = ++*count;
        expect_equal("n", only_result(job_succeed(jobs[i])),
                     ARRAY(DTYPE_F32, SHAPE(5), n, n, n, n, n));
    }
    tshard_close(other);
}

START_TEST(every_node_is_upgraded_in_turn_while_the_cluster_serves)
{
    /* Without a spare, and with one. */
    static const char *const drained[2][3] = {{"[1, 2]", "[0, 2]", "[0, 1]"},
                                              {"[2, 1]", "[2, 0]", "[1, 0]"}};
    const struct group *all = CLUSTER_START(3, .spares = _i, .nodes = "abc", .communicators = 3);
    struct array w = array_noise(DTYPE_BF16, SHAPE(301, 7));
    put(all, "rows", w, "shard(0)");
    put(all, "columns", w, "shard(1)");
    put(all, "copies", w, "replicate");
    RUN("store n = zeros([5], placement=shard(0)); store none = zeros([0, 3])\n"
        "store terms = reshard(full([2], 3), partial(sum)); keep mine = arange(3) + 0",
        all);
    int count = 0;
    for (int rank = 0; rank < 3; rank++) {
        const char *node = TEXT("node-%c", 'a' + rank);
        change_while_counting(tshard_node_drain, node, &count);
        const struct group *group = await_group("default", drained[_i][rank]);
        expect_sharded("rows", group, 0, w);
        await_empty(rank);
        agent_kill(rank);
        expect_sharded("columns", group, 1, w);
        agent_restart(rank);
        ck_assert(rank_info(rank).drained);
        change_while_counting(tshard_node_undrain, node, &count);
        ck_assert_int_eq(rank_info(rank).spare, _i);
    }
    all = await_group("default", _i ? "[1, 0]" : "[0, 1, 2]");
    expect_sharded("rows", all, 0, w);
    expect_sharded("columns", all, 1, w);
    struct layout replicated = layout_replicate(all, w.shape);
    expect_held("copies", "copies", all, &replicated, w, EVERY_BIT);
    expect_equal("terms", EVALUATE("return terms"), ARRAY(DTYPE_F32, SHAPE(2), 3, 3));
    expect_equal("mine", EVALUATE("return mine"), ARRAY(DTYPE_F32, SHAPE(3), 0, 1, 2));
}
END_TEST

START_TEST(a_mesh_and_its_placements_grow_back_after_a_restart_of_the_daemon)
{
    CLUSTER_START(4, .nodes = "aaab", .communicators = 3);
    const struct group *mesh = GROUP("mesh", SHAPE(2, 2), 3, 1, 0, 2);
    static const char *const placements[] = {"[shard(1), replicate]", "on(3)",
                                             "shard(0, sizes=[5,0,1,3])"};
    struct array w = array_noise(DTYPE_I32, SHAPE(9, 6));
    struct description before[COUNT_OF(placements)];
    for (size_t i = 0; i < COUNT_OF(placements); i++) {
        put(mesh, TEXT("t%zu", i), w, placements[i]);
        before[i] = describe(TEXT("t%zu", i));
    }
    MUST(tshard_node_drain(client, "node-b", NULL, NULL));
    daemon_stop(SIGKILL);
    daemon_start("state");
    for (int rank = 0; rank < 4; rank++)
        await_rank(rank, "ready");
    await_group("mesh", "[1, 0, 2]");
    tshard_group_options with_drained = {sizeof with_drained, (uint32_t[]){3}, 1};
    EXPECT_FAILURE(outcome_of(tshard_group_create(client, "g", &with_drained, NULL)),
                   TSHARD_INVALID, "rank 3", "drained");
    MUST(tshard_node_undrain(client, "node-b", NULL, NULL));
    for (size_t i = 0; i < COUNT_OF(placements); i++) {
        struct description after = describe(TEXT("t%zu", i));
        ck_assert_str_eq(after.placement, before[i].placement);
        for (int member = 0; member < 4; member++)
            ck_assert(after.ranks[member] == mesh->ranks[member] &&
                      box_equal(&after.boxes[member], &before[i].boxes[member]));
        expect_bytes(placements[i], get(TEXT("t%zu", i)), w);
    }
}
END_TEST

START_TEST(with_no_spare_and_no_room_nothing_changes)
{
    const struct group *all = CLUSTER_START(2, .nodes = "ab", .memory = MIB);
    struct array w = array_noise(DTYPE_U8, SHAPE(900 * KIB));
    put(all, "w", w, "shard(0)");
    EXPECT_FAILURE(change(tshard_node_drain, "node-b"), TSHARD_NO_MEMORY, "rank 0", "spare");
    EXPECT_FAILURE(change(tshard_node_drain, "node-c"), TSHARD_NOT_FOUND, "node-c");
    GROUP("alone", FLAT, 0);
    EXPECT_FAILURE(change(tshard_node_drain, "node-a"), TSHARD_INVALID, "alone", "no rank left");
    ck_assert(!rank_info(0).drained && !rank_info(1).drained);
    expect_sharded("w", all, 0, w);
    await_memory_used(900 * KIB);
}
END_TEST

START_TEST(a_result_stays_readable_and_a_cancelled_drain_leaves_nothing)
{
    const struct group *all = CLUSTER_START(3, .spares = 1, .nodes = "abc", .communicators = 2);
    struct array w = array_noise(DTYPE_U8, SHAPE(2 * MIB));
    put(all, "w", w, "shard(0)");
    agent_freeze(2);
    tshard_job *drain;
    MUST(tshard_node_drain(client, "node-b", NULL, &drain));
    ck_assert_int_eq(tshard_wait(drain, 100), TSHARD_PENDING);
    MUST(tshard_cancel(drain));
    EXPECT_FAILURE(job_finish(drain), TSHARD_CANCELLED, "cancelled");
    agent_thaw(2);
    expect_sharded("w", all, 0, w);

    tshard_job *whole = get_submit("w", TSHARD_WHOLE), *fresh = SUBMIT("return cat([w, w])");
    MUST(tshard_wait(fresh, TSHARD_FOREVER));
    MUST(tshard_node_drain(client, "node-b", NULL, NULL));
    expect_sharded("w", await_group("default", "[0, 2]"), 0, w);
    expect_bytes("w", only_result(job_succeed(whole)), w);
    ck_assert_mem_eq((char *)only_result(job_succeed(fresh)).data + 2 * MIB, w.data, 2 * MIB);
    await_empty(1);
    await_memory_used(2 * MIB);
}
END_TEST

START_TEST(a_dead_node_is_drained_from_replicas_and_files_and_then_removed)
{
    const struct group *all = CLUSTER_START(3, .nodes = "abc", .communicators = 2);
    struct array w = array_noise(DTYPE_F32, SHAPE(10, 7));
    put(all, "saved", w, "shard(1)");
    job_succeed(SAVE(test_path("data/saved"), 0));
    put(all, "copies", w, "replicate");
    put(all, "only", w, "shard(0)");
    EXPECT_FAILURE(change(tshard_node_remove, "node-b"), TSHARD_INVALID, "rank 1", "running");
    agent_kill(1);
    await_rank(1, "down");
    EXPECT_FAILURE(change(tshard_node_remove, "node-b"), TSHARD_INVALID, "default", "drain");
    EXPECT_FAILURE(change(tshard_node_drain, "node-b"), TSHARD_UNAVAILABLE, "\"only\"", "rank 1");
    delete_tensors("only");
    EXPECT_FAILURE(change(tshard_node_drain, "node-c"), TSHARD_UNAVAILABLE, "rank 1", "--spare");
    MUST(tshard_node_drain(client, "node-b", NULL, NULL));
    EXPECT_FAILURE(change(tshard_node_undrain, "node-b"), TSHARD_UNAVAILABLE, "start its agent");
    MUST(tshard_node_remove(client, "node-b", NULL, NULL));
    daemon_stop(SIGKILL);
    daemon_start("state");
    await_rank(0, "ready");
    await_rank(2, "ready");
    EXPECT_FAILURE(change(tshard_node_undrain, "node-b"), TSHARD_NOT_FOUND, "node-b");
    expect_sharded("saved", await_group("default", "[0, 2]"), 1, w);
    expect_bytes("copies", get("copies"), w);
    agent_restart(1);
    ck_assert(!rank_info(1).drained && rank_info(1).memory_used == 0);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("nodes");
    TCase *tests = cluster_add_case(suite, "nodes");
    tcase_add_loop_test(tests, every_node_is_upgraded_in_turn_while_the_cluster_serves, 0, 2);
    tcase_add_test(tests, a_mesh_and_its_placements_grow_back_after_a_restart_of_the_daemon);
    tcase_add_test(tests, with_no_spare_and_no_room_nothing_changes);
    tcase_add_test(tests, a_result_stays_readable_and_a_cancelled_drain_leaves_nothing);
    tcase_add_test(tests, a_dead_node_is_drained_from_replicas_and_files_and_then_removed);
    return suite;
}
