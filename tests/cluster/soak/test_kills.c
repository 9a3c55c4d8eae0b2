/* A CPU rank is killed again and again in the middle of long transfers, in a group over several
 * nodes. TSHARD_TEST_KILLS sets how often. */
#include <stdlib.h>
#include <unistd.h>

#include "tests/cluster/support/calls.h"

/* Each has messages long enough for UCX to ask the receiver before it sends them. */
static const char *const long_transfers[] = {
    "return sum(all_gather(ones([3, 1000000], placement=shard(0))))",
    "return sum(all_reduce(ones([1000, 3], placement=shard(1)) @ ones([3, 3000])))",
    "return sum(all_to_all(ones([3, 1000000], placement=shard(0)), dim=1))",
};

/* Freezes the victim at a random point of a stream of transfers, and kills it a little later. */
static void kill_in_a_transfer(const struct group *all, const char *program, int victim)
{
    tshard_job *jobs[6];
    RUN(program, all);
    for (size_t i = 0; i < COUNT_OF(jobs) - 1; i++)
        jobs[i] = SUBMIT(program, all);
    usleep(random_between(0, 20000));
    agent_freeze(victim);
    tshard_job *last = jobs[COUNT_OF(jobs) - 1] = SUBMIT(program, all);
    usleep(random_between(0, 40000));
    agent_kill(victim);
    EXPECT_FAILURE(job_finish(last), ANY_FAILURE, TEXT("rank %d", victim));
    for (size_t i = 0; i < COUNT_OF(jobs) - 1; i++)
        job_finish(jobs[i]);
    agent_restart(victim);
}

/* Nodes that are really one host would share memory, so the first run allows UCX only TCP. */
START_TEST(survivors_of_kills_in_long_transfers_keep_their_shards)
{
    random_seed(1101);
    if (_i == 0)
        setenv("UCX_TLS", "tcp,self", 1);
    const struct group *all = CLUSTER_START(3, .nodes = "abc", .tcp = true, .communicators = 2);
    const struct group *survivors = GROUP("survivors", FLAT, 0, 1);
    struct array w = array_random(DTYPE_F32, SHAPE(10, 10));
    put(survivors, "w", w, "shard(0)");
    const char *setting = getenv("TSHARD_TEST_KILLS");
    long kills = setting ? strtol(setting, NULL, 10) : (long)COUNT_OF(long_transfers);
    for (long kill = 0; kill < kills; kill++) {
        kill_in_a_transfer(all, long_transfers[kill % COUNT_OF(long_transfers)], 2);
        expect_group_works(all);
        expect_sharded("w", survivors, 0, w);
    }
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("kills");
    TCase *tests = cluster_add_case(suite, "kills");
    tcase_add_loop_test(tests, survivors_of_kills_in_long_transfers_keep_their_shards, 0, 2);
    if (getenv("TSHARD_TEST_KILLS"))
        tcase_set_timeout(tests, 0);
    return suite;
}
