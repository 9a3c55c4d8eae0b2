/* A client that gives up on a frozen agent, in the middle of a transfer, does not end that agent.
 */
#include "tests/cluster/support/calls.h"

enum {
    AGENTS = 3
};

/* The requests fill the agents' queues, and anything else that the client sent would wait behind
 * them when it hangs up. ZeroMQ aborts a process that finds a heartbeat there. */
START_TEST(agents_outlive_a_client_that_gave_up_on_them)
{
    const struct group *group = CLUSTER_START(AGENTS);
    struct array value = array_noise(DTYPE_U8, SHAPE(AGENTS * 256, 64 * KIB));
    put(group, "w", value, "shard(1)");
    tshard_job *job = get_submit("w", -1);
    MUST(tshard_wait(job, TSHARD_FOREVER));
    for (int rank = 0; rank < AGENTS; rank++)
        agent_freeze(rank);
    size_t bytes = (size_t)AGENTS * 256 * 64 * KIB;
    void *room = arena_allocate(&scratch, bytes, 1);
    EXPECT_FAILURE(outcome_of(tshard_read(job, 0, room, bytes, TSHARD_FOREVER)), TSHARD_UNAVAILABLE,
                   "rank", "stopped answering");
    tshard_job_free(job);
    for (int rank = 0; rank < AGENTS; rank++)
        agent_thaw(rank);
    expect_bytes("w", get("w"), value);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("links");
    tcase_add_test(cluster_add_case(suite, "frozen"), agents_outlive_a_client_that_gave_up_on_them);
    return suite;
}
