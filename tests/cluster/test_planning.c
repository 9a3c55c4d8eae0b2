/* Programs that take long enough to be planned on a thread of the daemon's. */
#include <signal.h>
#include <string.h>

#include "tests/cluster/support/usage.h"

enum {
    LINES = 4000
};

static const struct group *all;

/* Adds LINES to `w`. Each call gives another text, which has no cached plan. */
static const char *long_program(const char *ending)
{
    static const char line[] = "x = relu(x + 1)\n";
    static int serial;
    char *lines = arena_allocate(&scratch, LINES + 1, strlen(line));
    for (char *end = lines; end < lines + LINES * strlen(line);)
        end = stpcpy(end, line);
    return TEXT("x = w # %d\n%s%s", serial++, lines, ending);
}

static void start(void)
{
    all = CLUSTER_START(2);
    RUN("store w = zeros([4], placement=shard(0))");
}

static bool is_being_planned(tshard_job *job)
{
    const tshard_job_info *info;
    MUST(tshard_job_progress(job, &info));
    bool is_planned = strstr(info->reason, "its plan to be made") != NULL;
    tshard_free(info);
    return is_planned;
}

/* Returns a job that was still being planned after another client had run a job on its ranks. */
static tshard_job *catch_planning(const char *ending)
{
    tshard_client *other = cluster_connect();
    for (;; keep_waiting("a job to overtake one that is being planned")) {
        tshard_job *job = SUBMIT(long_program(ending));
        if (is_being_planned(job)) {
            RUN("return w + 1", .client = other);
            if (is_being_planned(job)) {
                tshard_close(other);
                return job;
            }
        }
        job_succeed(job);
    }
}

START_TEST(others_are_served_meanwhile_and_its_own_client_keeps_its_order)
{
    start();
    tshard_job *large = catch_planning("store y = x");
    struct array after = EVALUATE("return sum(y)");
    job_succeed(large);
    ck_assert_float_eq(*(float *)after.data, 4 * LINES);
}
END_TEST

START_TEST(a_plan_for_a_tensor_that_has_been_replaced_is_made_again)
{
    start();
    tshard_job *large = catch_planning("return x");
    tshard_client *other = cluster_connect();
    RUN("store w = ones([6], placement=replicate)", .client = other);
    tshard_close(other);
    /* Either order of the two jobs is right, but a mixture is not. */
    struct array result = only_result(job_succeed(large));
    int64_t count = result.shape.extent[0];
    for (int64_t i = 0; i < count; i++)
        ck_assert_float_eq(((float *)result.data)[i], count == 6 ? LINES + 1 : LINES);
}
END_TEST

START_TEST(a_long_program_is_refused_as_a_short_one_is)
{
    start();
    RUN("store weights = w");
    EXPECT_FAILURE(TRY(long_program("return x + wieghts")), TSHARD_NOT_FOUND, "mean \"weights\"");
    EXPECT_FAILURE(TRY(long_program("return reshard(x, replicate, group=\"defautl\")")),
                   TSHARD_NOT_FOUND, "did you mean", "default");
    tshard_program *program;
    EXPECT_FAILURE(outcome_of(tshard_prepare(client, long_program("return rleu(x)"), &program)),
                   ANY_FAILURE, TEXT("%d:", LINES + 2), "rleu");
}
END_TEST

/* Each of these takes over 100 MiB to plan, and leaves a plan of about 10 MiB in the cache. */
START_TEST(the_daemon_gives_back_the_memory_that_planning_took)
{
    if (!USAGE_HAS_BYTES)
        test_skip("a sanitizer keeps the memory that is freed");
    start();
    const char *lines = "x = x + 1\n";
    for (int doublings = 0; doublings < 15; doublings++)
        lines = TEXT("%s%s", lines, lines);
    for (int i = 0; i < 4; i++)
        RUN(TEXT("x = w + %d\n%sreturn x", i, lines));
    while (usage_of(pid_of(THE_DAEMON)).bytes > 100 * MIB)
        keep_waiting("the daemon to give memory back");
}
END_TEST

START_TEST(the_daemon_stops_cleanly_while_it_plans)
{
    start();
    tshard_job *large = catch_planning("return x");
    daemon_stop(SIGTERM);
    daemon_start("state");
    tshard_job_free(large);
    await_tensor("w", "ready");
    expect_group_works(all);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("planning");
    TCase *tests = cluster_add_case(suite, "planning");
    tcase_add_test(tests, others_are_served_meanwhile_and_its_own_client_keeps_its_order);
    tcase_add_test(tests, a_plan_for_a_tensor_that_has_been_replaced_is_made_again);
    tcase_add_test(tests, a_long_program_is_refused_as_a_short_one_is);
    tcase_add_test(tests, the_daemon_gives_back_the_memory_that_planning_took);
    tcase_add_test(tests, the_daemon_stops_cleanly_while_it_plans);
    return suite;
}
