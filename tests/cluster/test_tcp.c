/* A cluster of two nodes that talks TCP, on the loopback interface. */
#include "tests/cluster/support/calls.h"

START_TEST(bulk_data_and_collectives_cross_nodes)
{
    random_seed(1100);
    const struct group *all = CLUSTER_START(3, .nodes = "aab", .tcp = true);
    struct array x = array_random(DTYPE_F32, SHAPE(3, 700));
    struct array w = array_random(DTYPE_F32, SHAPE(700, 2003));
    put(all, "w", w, "shard(0)");
    expect_close("product", EVALUATE("return all_reduce(x @ w)", all, {{"x", x}}), DTYPE_F32,
                 reference_matmul(x, w), 2e-4);
    RUN("store w = all_to_all(w, dim=1)");
    expect_sharded("w", all, 1, w);
}
END_TEST

START_TEST(a_killed_agent_on_another_node_is_named_and_can_return)
{
    const struct group *all = CLUSTER_START(2, .nodes = "ab", .tcp = true);
    expect_group_works(all);
    agent_freeze(1);
    tshard_job *job = all_reduce_submit(all);
    await_job(job, "running");
    agent_kill(1);
    EXPECT_FAILURE(job_finish(job), TSHARD_UNAVAILABLE, "rank 1", "node-b");
    agent_restart(1);
    expect_group_works(all);
}
END_TEST

START_TEST(a_client_uses_plain_tcp_only_when_told_to)
{
    CLUSTER_START(0, .tcp = true);
    tshard_client *other;
    tshard_connect_options options = {sizeof options, cluster_endpoint()};
    EXPECT_FAILURE(outcome_of(tshard_connect(&options, &other)), ANY_FAILURE, "insecure");
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("tcp");
    TCase *tests = cluster_add_case(suite, "tcp");
    tcase_add_test(tests, bulk_data_and_collectives_cross_nodes);
    tcase_add_test(tests, a_killed_agent_on_another_node_is_named_and_can_return);
    tcase_add_test(tests, a_client_uses_plain_tcp_only_when_told_to);
    return suite;
}
