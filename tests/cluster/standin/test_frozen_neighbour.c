/* NCCL's abort waits for the other members on its node. The healthy ones must not depend on that.
 */
#include <signal.h>
#include <string.h>

#include "tests/cluster/support/calls.h"

/* Beside cuBLASLt's workspace, the device of rank 2 has only 8 MiB. */
static const struct group *start_one_node(const char *heartbeat_timeout)
{
    return CLUSTER_START(3, .communicators = 2, .own_gpus = true,
                         .heartbeat_timeout = heartbeat_timeout,
                         .last_variable = "TSHARD_STANDIN_MEMORY=40MiB");
}

static bool shortage_is_put_down_to_the_abort(const struct group *group)
{
    struct outcome outcome = TRY("store large = ones([4000000], placement=replicate)", group);
    EXPECT_FAILURE(outcome, TSHARD_NO_MEMORY, "rank 2");
    return strstr(outcome.message, "frozen agent on this node");
}

/* The daemon has room for this only if it counts no more than one communicator on rank 2. */
static bool large_job_is_refused(const struct group *group)
{
    struct outcome outcome = TRY(TEXT("store large = ones([100000000], placement=%s)",
                                      layout_on(group, SHAPE(100000000), 1).text),
                                 group);
    EXPECT_FAILURE(outcome, TSHARD_NO_MEMORY, "rank 2");
    return strstr(outcome.message, "does not fit");
}

START_TEST(healthy_agents_keep_their_shards_and_serve_while_a_neighbour_is_frozen)
{
    const struct group *all = start_one_node("4s"), *rest = GROUP("rest", FLAT, 0, 2);
    struct array w = array_noise(DTYPE_F32, SHAPE(9, 5));
    put(all, "spread", w, "shard(0)");
    put(rest, "safe", w, "shard(0)");
    expect_group_works(all);

    agent_freeze(1);
    EXPECT_FAILURE(job_finish(all_reduce_submit(all)), TSHARD_UNAVAILABLE, "rank 1");
    expect_group_works(rest);
    expect_bytes("safe", EVALUATE("return all_gather(safe)"), w);
    ck_assert(shortage_is_put_down_to_the_abort(rest));
    while (!large_job_is_refused(rest))
        keep_waiting("the daemon to count the memory");

    if (_i == 0) {
        agent_thaw(1);
        await_tensor("spread", "ready");
        expect_sharded("spread", all, 0, w);
    } else {
        agent_kill(1);
        agent_restart(1);
    }
    while (shortage_is_put_down_to_the_abort(rest) || large_job_is_refused(rest))
        keep_waiting("the abort to end");
    expect_group_works(all);
    expect_sharded("safe", rest, 0, w);
}
END_TEST

START_TEST(an_agent_stops_cleanly_while_its_abort_lingers)
{
    const struct group *all = start_one_node(NULL);
    expect_group_works(all);
    agent_freeze(1);
    ck_assert_int_eq(kill((pid_t)rank_info(0).pid, SIGTERM), 0);
    ck_assert_int_eq(agent_wait(0), 0);
    agent_thaw(1);
    await_rank(0, "down");
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("frozen_neighbour");
    TCase *tests = cluster_add_case(suite, "frozen_neighbour");
    tcase_add_loop_test(
        tests, healthy_agents_keep_their_shards_and_serve_while_a_neighbour_is_frozen, 0, 2);
    tcase_add_test(tests, an_agent_stops_cleanly_while_its_abort_lingers);
    return suite;
}
