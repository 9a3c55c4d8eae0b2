/* An index that is out of range fails its own job, and no other job ever sees what that computed.
 */
#include "tests/cluster/support/calls.h"

enum {
    ROWS = 4,
    JOBS = 40,
};

static const struct group *start(void)
{
    const struct group *all = cluster_share(2);
    RUN(TEXT("store table = ones([%d, 2], placement=shard(0))\n"
             "store total = zeros([], placement=replicate)",
             ROWS));
    return all;
}

static tshard_job *add_row(const struct group *group, int index)
{
    return SUBMIT("store total = total + sum(embedding(i, table)); return total", group,
                  {{"i", ARRAY(DTYPE_I64, SHAPE(1), index)}});
}

static float number_from(tshard_job *job)
{
    return *(float *)only_result(job_succeed(job)).data;
}

/* The frozen rank has all the jobs sent before the first one ends. */
START_TEST(a_chain_of_jobs_goes_on_as_if_the_bad_ones_had_never_run)
{
    const struct group *all = start();
    number_from(add_row(all, 0));
    agent_freeze(1);
    tshard_job *jobs[JOBS];
    for (int i = 0; i < JOBS; i++)
        jobs[i] = add_row(all, i % 3 == 0 ? ROWS + i : i % ROWS);
    await_job(jobs[0], "running");
    agent_thaw(1);
    for (int i = 0, good = 1; i < JOBS; i++) {
        if (i % 3 == 0)
            EXPECT_FAILURE(job_finish(jobs[i]), TSHARD_INVALID, "failed: rank ", " in step ",
                           TEXT("index %d is out of range", ROWS + i));
        else
            ck_assert_float_eq(number_from(jobs[i]), 2 * ++good);
    }
}
END_TEST

START_TEST(a_job_that_runs_again_does_not_see_what_a_later_one_stored)
{
    const struct group *all = start();
    number_from(add_row(all, 0));
    agent_freeze(1);
    tshard_job *bad = add_row(all, ROWS);
    tshard_job *reader = SUBMIT("return total + sum(table)");
    tshard_job *writer = SUBMIT("store table = table * 100");
    await_job(bad, "running");
    agent_thaw(1);
    EXPECT_FAILURE(job_finish(bad), TSHARD_INVALID, "out of range");
    ck_assert_float_eq(number_from(reader), 2 + 2 * ROWS);
    job_succeed(writer);
    ck_assert_float_eq(number_from(SUBMIT("return sum(table)")), 200 * ROWS);
}
END_TEST

START_TEST(a_tensor_that_only_the_bad_job_stored_never_exists)
{
    const struct group *all = start();
    number_from(add_row(all, 0));
    agent_freeze(1);
    tshard_job *bad =
        SUBMIT("store row = embedding(i, table)", all, {{"i", ARRAY(DTYPE_I64, SHAPE(1), ROWS)}});
    tshard_job *getter = get_submit("row", TSHARD_WHOLE);
    await_job(bad, "running");
    agent_thaw(1);
    EXPECT_FAILURE(job_finish(bad), TSHARD_INVALID, "out of range");
    EXPECT_FAILURE(job_finish(getter), TSHARD_NOT_FOUND, "row");
    await_memory_used((ROWS * 2 + 2) * (int64_t)sizeof(float));
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("bad_data");
    TCase *tests = cluster_add_case(suite, "bad_data");
    tcase_add_test(tests, a_chain_of_jobs_goes_on_as_if_the_bad_ones_had_never_run);
    tcase_add_test(tests, a_job_that_runs_again_does_not_see_what_a_later_one_stored);
    tcase_add_test(tests, a_tensor_that_only_the_bad_job_stored_never_exists);
    return suite;
}
