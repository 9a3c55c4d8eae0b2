/* Agents that die or freeze, a daemon that dies, and a host that is short of shared memory. */
#include <signal.h>

#include "tests/cluster/support/calls.h"

/* The harness's heartbeat time-out is longer than a test, so only a prompt error passes. */
START_TEST(an_agent_killed_in_an_all_reduce_is_named_and_the_rest_work_on)
{
    const struct group *all = CLUSTER_START(_i, .communicators = 2);
    int victim = _i / 2;
    struct group rest = {"survivors"};
    for (int rank = 0; rank < all->size; rank++)
        if (rank != victim)
            rest.ranks[rest.size++] = rank;
    const struct group *survivors = group_create(rest);
    struct array w = array_noise(DTYPE_F32, SHAPE(9, 5));
    put(all, "spread", w, "shard(0)");
    put(survivors, "safe", w, "shard(0)");
    expect_group_works(all);

    agent_freeze(victim);
    tshard_job *job = all_reduce_submit(all);
    await_job(job, "running");
    agent_kill(victim);
    const char *name = TEXT("rank %d", victim);
    EXPECT_FAILURE(job_finish(job), TSHARD_UNAVAILABLE, name, "node-a");
    await_rank(victim, "down");
    expect_group_works(survivors);
    expect_sharded("safe", survivors, 0, w);
    ck_assert_str_eq(describe("spread").state, "unavailable");
    EXPECT_FAILURE(TRY("return spread"), TSHARD_UNAVAILABLE, name);

    agent_restart(victim);
    expect_group_works(all);
    ck_assert_str_eq(describe("spread").state, "lost");
    EXPECT_FAILURE(TRY("return spread"), TSHARD_LOST, "spread");
    put(all, "spread", w, "shard(0)");
    expect_sharded("spread", all, 0, w);
}
END_TEST

START_TEST(an_agent_killed_while_a_communicator_forms_hangs_nobody)
{
    const struct group *all = CLUSTER_START(3, .communicators = 2);
    const struct group *survivors = GROUP("survivors", FLAT, (_i + 1) % 3, (_i + 2) % 3);
    agent_freeze(_i);
    tshard_job *job = all_reduce_submit(all);
    ck_assert_int_eq(tshard_wait(job, 100), TSHARD_PENDING);
    agent_kill(_i);
    EXPECT_FAILURE(job_finish(job), TSHARD_UNAVAILABLE, TEXT("rank %d", _i));
    expect_group_works(survivors);
    agent_restart(_i);
    expect_group_works(all);
}
END_TEST

START_TEST(an_agent_killed_amid_real_traffic_hangs_nobody)
{
    enum {
        JOBS = 30
    };
    CLUSTER_START(4, .communicators = 2);
    const struct group *all = GROUP("all", FLAT, 0, 1, 2, 3), *rest = GROUP("rest", FLAT, 0, 1, 2);
    RUN("store p = as_partial(ones([4, 500000], placement=shard(0)), sum)", all);
    tshard_job *jobs[JOBS];
    for (int i = 0; i < JOBS; i++)
        jobs[i] = SUBMIT("keep r = all_reduce(p); return narrow(r, 0, 499999, 1)");
    MUST(tshard_wait(jobs[1], TSHARD_FOREVER));
    agent_kill(3);
    for (int i = 0; i < JOBS; i++) {
        struct outcome outcome = job_finish(jobs[i]);
        if (outcome.status == TSHARD_OK)
            expect_equal("sum", only_result(outcome), ARRAY(DTYPE_F32, SHAPE(1), 4));
        else
            EXPECT_FAILURE(outcome, ANY_FAILURE, "rank 3");
    }
    expect_group_works(rest);
}
END_TEST

START_TEST(a_frozen_agent_is_named_and_comes_back_with_its_shards)
{
    const struct group *all = CLUSTER_START(3, .heartbeat_timeout = "4s");
    struct array w = array_random(DTYPE_F32, SHAPE(9, 5));
    put(all, "w", w, "shard(0)");
    expect_group_works(all);
    agent_freeze(1);
    EXPECT_FAILURE(TRY("store w = all_gather(w * 2)"), TSHARD_UNAVAILABLE, "rank 1", "node-a");
    ck_assert_str_eq(describe("w").state, "unavailable");
    agent_thaw(1);
    await_rank(1, "ready");
    ck_assert_str_eq(describe("w").state, "ready");
    expect_sharded("w", all, 0, w);
    expect_group_works(all);
    await_memory_used((int64_t)array_bytes(w));
}
END_TEST

START_TEST(the_default_group_follows_the_ready_ranks_while_it_is_empty)
{
    const struct group *all = CLUSTER_START(3);
    struct group two = *all;
    two.size = 2;
    agent_kill(2);
    await_rank(2, "down");
    struct array w = array_noise(DTYPE_F32, SHAPE(7));
    put(NULL, "w", w, "shard(0)");
    agent_restart(2);
    put(NULL, "second", w, "shard(0)");
    expect_sharded("second", &two, 0, w);
    delete_tensors("*");
    put(NULL, "w", w, "shard(0)");
    expect_sharded("w", all, 0, w);
}
END_TEST

START_TEST(a_client_does_not_hang_when_the_daemon_dies)
{
    const struct group *all = CLUSTER_START(2);
    expect_group_works(all);
    agent_freeze(1);
    tshard_job *job = all_reduce_submit(all);
    await_job(job, "running");
    daemon_stop(SIGKILL);
    agent_thaw(1);
    EXPECT_FAILURE(job_finish(job), TSHARD_UNREACHABLE, "daemon", "unknown");
}
END_TEST

START_TEST(the_shared_memory_of_a_default_container_works_or_is_named)
{
    mount_private_tmpfs("/dev/shm", "64m");
    CLUSTER_START(8);
    struct outcome outcome = TRY("p = as_partial(ones([8, 3000000], placement=shard(0)), sum)\n"
                                 "return narrow(all_reduce(p), 0, 2999999, 1)");
    if (outcome.status == TSHARD_OK)
        expect_equal("sum", only_result(outcome), ARRAY(DTYPE_F32, SHAPE(1), 8));
    else
        EXPECT_FAILURE(outcome, ANY_FAILURE, "/dev/shm", "iB");
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("faults");
    TCase *killed = cluster_add_case(suite, "killed");
    tcase_set_tags(killed, "recovery"); /* a step of its own in the GPU bundle */
    tcase_add_loop_test(killed, an_agent_killed_in_an_all_reduce_is_named_and_the_rest_work_on, 2,
                        5);
    TCase *tests = cluster_add_case(suite, "faults");
    tcase_add_loop_test(tests, an_agent_killed_while_a_communicator_forms_hangs_nobody, 0, 2);
    tcase_add_test(tests, an_agent_killed_amid_real_traffic_hangs_nobody);
    tcase_add_test(tests, a_frozen_agent_is_named_and_comes_back_with_its_shards);
    tcase_add_test(tests, the_default_group_follows_the_ready_ranks_while_it_is_empty);
    tcase_add_test(tests, a_client_does_not_hang_when_the_daemon_dies);
    tcase_add_test(tests, the_shared_memory_of_a_default_container_works_or_is_named);
    return suite;
}
