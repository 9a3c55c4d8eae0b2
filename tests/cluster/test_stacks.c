/* The stacks that an agent prints on SIGUSR1. */
#include <signal.h>
#include <string.h>

#include "tests/cluster/support/checkpoint.h"

static int count_stacks(const char *log, pid_t process)
{
    const char *head = TEXT("stack of tshard-agent %d, thread ", process);
    int count = 0;
    for (const char *at = file_read(log).data; (at = strstr(at, head)); at++)
        count++;
    return count;
}

START_TEST(each_thread_of_a_stuck_agent_prints_its_stack_and_the_job_still_succeeds)
{
    const struct group *all = CLUSTER_START(2, .agent_logs = true);
    expect_group_works(all);
    agent_freeze(1);
    tshard_job *job = all_reduce_submit(all);
    await_job(job, "running");
    pid_t stuck = (pid_t)rank_info(0).pid;
    ck_assert_int_eq(kill(stuck, SIGUSR1), 0);
    /* The control, executor and transfer threads. */
    const char *log = test_path("rank-0.log");
    while (count_stacks(log, stuck) < 3)
        keep_waiting("the stacks");
    ck_assert_ptr_nonnull(strstr(file_read(log).data, "\n    tshard-agent+0x"));
    agent_thaw(1);
    expect_equal("the sum", only_result(job_succeed(job)), ARRAY(DTYPE_F32, SCALAR, 3));
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("stacks");
    tcase_add_test(cluster_add_case(suite, "stacks"),
                   each_thread_of_a_stuck_agent_prints_its_stack_and_the_job_still_succeeds);
    return suite;
}
