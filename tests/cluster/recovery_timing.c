/* A benchmark: how soon a job fails when one of its agents is killed or frozen, and how soon its
 * group serves again. It prints times and judges none. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "tests/cluster/support/calls.h"

enum {
    AGENTS = 4,
    KILLS = 20,
    FREEZES = 8,
};

static double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static int compare_seconds(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void print_row(const char *what, double *seconds, int count, int target)
{
    qsort(seconds, count, sizeof *seconds, compare_seconds);
    printf("%-36s median %6.3f s   worst of %2d %6.3f s   target %d s\n", what, seconds[count / 2],
           count, seconds[count - 1], target);
}

/* The victim is frozen first, so that the others are waiting for it in a collective. */
static tshard_job *stall_job(const struct group *group, int victim)
{
    agent_freeze(victim);
    tshard_job *job = all_reduce_submit(group);
    await_job(job, "running");
    return job;
}

static double seconds_to_fail(tshard_job *job, int victim, double start)
{
    EXPECT_FAILURE(job_finish(job), ANY_FAILURE, TEXT("rank %d", victim));
    return seconds_now() - start;
}

static double seconds_to_serve(const struct group *group, int victim, double start)
{
    await_rank(victim, "ready");
    expect_group_works(group);
    return seconds_now() - start;
}

static const struct group *start_group(void)
{
    CLUSTER_START(AGENTS, .heartbeat_timeout = "4s"); /* the daemon's default */
    const struct group *group = GROUP("all", FLAT, 0, 1, 2, 3);
    expect_group_works(group);
    return group;
}

START_TEST(killed)
{
    const struct group *group = start_group();
    double failed[KILLS], served[KILLS];
    for (int i = 0; i < KILLS; i++) {
        int victim = i % AGENTS;
        tshard_job *job = stall_job(group, victim);
        double start = seconds_now();
        agent_kill(victim);
        failed[i] = seconds_to_fail(job, victim, start);
        start = seconds_now();
        agent_launch(victim);
        served[i] = seconds_to_serve(group, victim, start);
    }
    print_row("killed, until the job fails", failed, KILLS, 1);
    print_row("started again, until a job succeeds", served, KILLS, 2);
}
END_TEST

START_TEST(frozen)
{
    const struct group *group = start_group();
    double failed[FREEZES], served[FREEZES];
    for (int i = 0; i < FREEZES; i++) {
        int victim = i % AGENTS;
        double start = seconds_now();
        failed[i] = seconds_to_fail(stall_job(group, victim), victim, start);
        start = seconds_now();
        agent_thaw(victim);
        served[i] = seconds_to_serve(group, victim, start);
    }
    print_row("frozen, until the job fails", failed, FREEZES, 5);
    print_row("thawed, until a job succeeds", served, FREEZES, 2);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("recovery timing");
    TCase *tests = cluster_add_case(suite, "timing");
    tcase_add_test(tests, killed);
    tcase_add_test(tests, frozen);
    return suite;
}
