/* The queue: pipelined jobs behave as if run one after another, whatever becomes of one of them.
 * A frozen agent holds the jobs in flight for as long as a test needs. */
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "tests/cluster/support/calls.h"

/* Each job appends its digit to `log`, through a collective, so the value tells their order. */
static void start_log(int agents)
{
    /* Or the first job would be held in the queue, while its communicator forms. */
    expect_group_works(cluster_share(agents));
    RUN("store log = zeros([5], dtype=i64, placement=shard(0))");
}

static const char *append_text(int digit)
{
    return TEXT("store log = scatter(all_gather(log) * 10 + %d); return log", digit);
}

static void expect_log(struct array log, double digits)
{
    expect_equal("the log", log,
                 ARRAY(DTYPE_I64, SHAPE(5), digits, digits, digits, digits, digits));
}

static void expect_appended(tshard_job *job, double digits)
{
    expect_log(only_result(job_succeed(job)), digits);
}

START_TEST(pipelined_jobs_see_each_other_in_order)
{
    enum {
        JOBS = 100
    };
    start_log(cluster_size(_i));
    tshard_job *jobs[JOBS];
    for (int i = 0; i < JOBS; i++)
        jobs[i] = SUBMIT(TEXT("store log = %d - all_gather(log); return log", i));
    uint64_t last_id = 0;
    for (int i = 0, value = 0; i < JOBS; i++) {
        struct outcome outcome = job_succeed(jobs[i]);
        value = i - value;
        expect_log(only_result(outcome), value);
        ck_assert_uint_gt(outcome.id, last_id);
        last_id = outcome.id;
    }
}
END_TEST

static void expect_sums(int first, int last)
{
    tshard_job *jobs[MAX_KEPT_PLANS];
    for (int i = first; i <= last; i++)
        jobs[i - first] = SUBMIT(TEXT("return all_gather(log) + %d", i));
    for (int i = first; i <= last; i++)
        expect_appended(jobs[i - first], i);
}

/* A plan is sent, sent to be kept, and from then on named. */
START_TEST(repeated_programs_outlast_a_full_cache_and_an_abort)
{
    start_log(2);
    for (int round = 0; round < 3; round++)
        expect_sums(1, MAX_KEPT_PLANS);
    for (int round = 0; round < 3; round++)
        expect_sums(MAX_KEPT_PLANS - 2, MAX_KEPT_PLANS + 2);
    expect_sums(1, 3);
    expect_sums(4, 6);

    /* The abort drops the run that was to bring rank 1 a plan. */
    agent_freeze(0);
    tshard_job *stuck = SUBMIT("return all_gather(log) + 1");
    tshard_job *behind = SUBMIT("return all_gather(log) + 7");
    await_job(stuck, "running");
    MUST(tshard_cancel(stuck));
    EXPECT_FAILURE(job_finish(stuck), TSHARD_CANCELLED, "cancelled");
    agent_thaw(0);
    expect_appended(behind, 7);
    expect_sums(1, 7);
}
END_TEST

START_TEST(stores_appear_together_and_only_when_every_rank_has_succeeded)
{
    start_log(3);
    tshard_client *other = cluster_connect();
    agent_freeze(2);
    tshard_job *job = SUBMIT("store a = log + 1; store b = log + 2", .client = other);
    await_job(job, "running");
    ck_assert_uint_eq(tensor_count(), 1);
    agent_thaw(2);
    job_succeed(job);
    ck_assert_uint_eq(tensor_count(), 3);
    tshard_close(other);
}
END_TEST

START_TEST(a_cancelled_job_drops_out_of_the_order)
{
    static const double logs[][3] = {{0, 2, 23}, {1, 0, 13}, {1, 12, 0}};
    start_log(3);
    agent_freeze(1);
    tshard_job *jobs[3];
    for (int i = 0; i < 3; i++)
        jobs[i] = SUBMIT(append_text(i + 1));
    await_job(jobs[0], "running");
    MUST(tshard_cancel(jobs[_i]));
    await_job(jobs[_i], "cancelled");
    agent_thaw(1);
    for (int i = 0; i < 3; i++) {
        if (i == _i)
            EXPECT_FAILURE(job_finish(jobs[i]), TSHARD_CANCELLED, "cancel");
        else
            expect_appended(jobs[i], logs[_i][i]);
    }
    expect_log(get("log"), logs[_i][_i == 2 ? 1 : 2]);
}
END_TEST

START_TEST(a_job_past_its_deadline_stores_nothing_and_its_dependants_are_judged_again)
{
    start_log(3);
    agent_freeze(1);
    tshard_job *late = SUBMIT(TEXT("store extra = log + 1; %s", append_text(1)), .timeout_ms = 300);
    tshard_job *dependant = SUBMIT("store log = log + extra");
    tshard_job *independent = SUBMIT(append_text(2));
    ck_assert_int_eq(job_finish(late).status, TSHARD_TIMEOUT);
    agent_thaw(1);
    EXPECT_FAILURE(job_finish(dependant), ANY_FAILURE, "extra");
    expect_appended(independent, 2);
    ck_assert_uint_eq(tensor_count(), 1);
}
END_TEST

START_TEST(a_refused_job_does_not_disturb_its_neighbours)
{
    start_log(2);
    tshard_job *first = SUBMIT(append_text(1));
    tshard_job *refused = SUBMIT("store log = log + ones([4])");
    tshard_job *last = SUBMIT(append_text(3));
    expect_appended(last, 13);
    EXPECT_FAILURE(job_finish(refused), TSHARD_INVALID, "[4]", "[5]");
    expect_appended(first, 1);
}
END_TEST

START_TEST(jobs_behind_one_that_loses_a_rank_run_on_without_it)
{
    const struct group *all = CLUSTER_START(3, .communicators = 2);
    RUN("store log = zeros([5], dtype=i64, placement=shard(0))", GROUP("pair", FLAT, 0, 1));
    expect_appended(SUBMIT(append_text(1)), 1);
    expect_group_works(all);
    agent_freeze(2);
    tshard_job *doomed = SUBMIT("store log = all_reduce(reshard(log, partial(sum))) * 10 + 2", all);
    tshard_job *later[] = {SUBMIT(append_text(3)), SUBMIT(append_text(4))};
    await_job(doomed, "running");
    agent_kill(2);
    EXPECT_FAILURE(job_finish(doomed), ANY_FAILURE, "rank 2");
    expect_appended(later[0], 13);
    expect_appended(later[1], 134);
}
END_TEST

START_TEST(a_wait_that_times_out_cancels_nothing)
{
    start_log(2);
    agent_freeze(0);
    tshard_job *job = SUBMIT(append_text(7));
    ck_assert_int_eq(tshard_wait(job, 50), TSHARD_PENDING);
    agent_thaw(0);
    expect_appended(job, 7);
}
END_TEST

START_TEST(overlapping_groups_finish_under_concurrent_load)
{
    enum {
        ROUNDS = 40
    };
    cluster_share(3);
    const struct group *groups[] = {GROUP("ab", FLAT, 0, 1), GROUP("bc", FLAT, 1, 2),
                                    GROUP("ca", FLAT, 2, 0)};
    tshard_client *clients[3];
    tshard_job *jobs[ROUNDS][3];
    for (int i = 0; i < 3; i++) {
        clients[i] = cluster_connect();
        RUN("keep total = zeros([3000])", groups[i], .client = clients[i]);
    }
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < 3; i++)
            jobs[round][i] =
                SUBMIT(TEXT("p = as_partial(full([2, 3000], %d, placement=shard(0)), sum)\n"
                            "keep total = total + all_reduce(p)\n"
                            "return narrow(total, 0, 2999, 1)",
                            i + 1),
                       .client = clients[i]);
    for (int i = 0; i < 3; i++) {
        for (int round = 0; round < ROUNDS; round++)
            expect_equal(groups[i]->name, only_result(job_succeed(jobs[round][i])),
                         ARRAY(DTYPE_F32, SHAPE(1), 2 * (i + 1) * (round + 1)));
        tshard_close(clients[i]);
    }
}
END_TEST

START_TEST(a_closed_client_loses_its_jobs_unless_they_are_detached)
{
    start_log(2);
    tshard_client *other = cluster_connect();
    agent_freeze(1);
    tshard_job *attached = SUBMIT(append_text(1), .client = other), *job;
    uint64_t attached_id = await_job(attached, "running");
    uint64_t detached_id = tshard_job_id(SUBMIT(append_text(2), .detach = true, .client = other));
    tshard_close(other);
    MUST(tshard_job_open(client, attached_id, &job));
    ck_assert_int_eq(job_finish(job).status, TSHARD_CANCELLED);
    agent_thaw(1);
    MUST(tshard_job_open(client, detached_id, &job));
    expect_appended(job, 2);
}
END_TEST

START_TEST(a_killed_client_frees_what_it_kept_and_did_not_read)
{
    CLUSTER_START(2);
    /* A sanitizer's locks do not survive a fork beside the library's threads. */
    tshard_close(client);
    pid_t victim = fork();
    if (victim == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        tshard_job *job = SUBMIT("store s = ones([10], placement=shard(0))\n"
                                 "keep k = ones([1000], placement=shard(0))\n"
                                 "return ones([1000000], placement=shard(0))",
                                 .client = cluster_connect());
        if (tshard_wait(job, TSHARD_FOREVER) == TSHARD_OK)
            raise(SIGKILL);
        _exit(1);
    }
    ck_assert_int_eq(process_wait(victim), 128 + SIGKILL);
    client = cluster_connect();
    await_memory_used(10 * sizeof(float));
    ck_assert_uint_eq(tensor_count(), 1);
}
END_TEST

static bool give_up_in_a_transfer(void *context, int64_t done, int64_t total)
{
    (void)context, (void)done;
    return total == 0;
}

START_TEST(an_interrupted_put_leaves_the_old_value)
{
    start_log(2);
    tshard_client *other;
    tshard_connect_options options = {sizeof options, cluster_endpoint(),
                                      .progress = give_up_in_a_transfer};
    MUST(tshard_connect(&options, &other));
    struct array big = array_noise(DTYPE_U8, SHAPE(16 * MIB));
    tshard_job *job;
    tshard_status status =
        tshard_put(other, "log", TSHARD_U8, 1, big.shape.extent, big.data, "shard(0)", NULL, &job);
    ck_assert_int_eq(status, TSHARD_INTERRUPTED);
    expect_log(get("log"), 0);
    await_memory_used(5 * sizeof(int64_t));
    tshard_close(other);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("jobs");
    TCase *tests = cluster_add_case(suite, "jobs");
    cluster_add_sized_test(tests, pipelined_jobs_see_each_other_in_order);
    tcase_add_test(tests, repeated_programs_outlast_a_full_cache_and_an_abort);
    tcase_add_test(tests, stores_appear_together_and_only_when_every_rank_has_succeeded);
    tcase_add_loop_test(tests, a_cancelled_job_drops_out_of_the_order, 0, 3);
    tcase_add_test(tests,
                   a_job_past_its_deadline_stores_nothing_and_its_dependants_are_judged_again);
    tcase_add_test(tests, a_refused_job_does_not_disturb_its_neighbours);
    tcase_add_test(tests, jobs_behind_one_that_loses_a_rank_run_on_without_it);
    tcase_add_test(tests, a_wait_that_times_out_cancels_nothing);
    tcase_add_test(tests, overlapping_groups_finish_under_concurrent_load);
    tcase_add_test(tests, a_closed_client_loses_its_jobs_unless_they_are_detached);
    tcase_add_test(tests, a_killed_client_frees_what_it_kept_and_did_not_read);
    tcase_add_test(tests, an_interrupted_put_leaves_the_old_value);
    return suite;
}
