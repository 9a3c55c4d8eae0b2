/* Failures of CUDA and NCCL, injected by the stand-in, as a client sees them. Each reaches it with
 * the rank, the node, the call, the library's own words and a remedy, and the cluster recovers. */
#include "proto/process/host.h"
#include "tests/cluster/support/checkpoint.h"

/* The fault is on rank 2, of node-b. */
static const struct group *start_with_fault(const char *fault)
{
    return CLUSTER_START(3, .nodes = "aab",
                         .last_variable = TEXT("TSHARD_STANDIN_FAULT=%s", fault));
}

START_TEST(out_of_memory_is_explained_and_passes)
{
    /* The first allocation is made as the device is opened. */
    const struct group *all = start_with_fault("oom:2");
    EXPECT_FAILURE(TRY("store w = all_gather(ones([300], placement=shard(0)))"), TSHARD_NO_MEMORY,
                   "rank 2", "node-b", "cudaMalloc", "out of memory", "--memory");
    ck_assert_uint_eq(tensor_count(), 0);
    expect_group_works(all);
}
END_TEST

START_TEST(a_sticky_error_is_explained_and_the_agent_exits_to_be_restarted)
{
    const struct group *all = start_with_fault("sticky");
    EXPECT_FAILURE(job_finish(all_reduce_submit(all)), TSHARD_FATAL, "rank 2", "node-b", ": cuda",
                   "illegal memory access", "dmesg");
    int status = agent_wait(2);
    ck_assert_msg(status > 0 && status < 128, "the agent ended with %d", status);
    await_rank(2, "down");
    agent_restart(2);
    expect_group_works(all);
}
END_TEST

START_TEST(an_nccl_error_is_explained_and_a_new_communicator_works)
{
    const struct group *all = start_with_fault("nccl");
    struct array w = array_noise(DTYPE_F32, SHAPE(7, 5));
    put(all, "w", w, "shard(0)");
    EXPECT_FAILURE(TRY("store w = all_gather(w)"), ANY_FAILURE, "rank 2", "node-b", ": nccl",
                   "Connection closed by remote peer", "log");
    expect_sharded("w", all, 0, w);
    expect_group_works(all);
}
END_TEST

START_TEST(a_hung_collective_ends_at_the_deadline_and_the_next_job_runs)
{
    const struct group *all = start_with_fault("hang");
    tshard_job *hung =
        SUBMIT("store w = all_gather(ones([300], placement=shard(0)))", .timeout_ms = 5000);
    tshard_job *next = all_reduce_submit(all);
    EXPECT_FAILURE(job_finish(hung), TSHARD_TIMEOUT, "rank", "all_gather");
    expect_equal("the next job", only_result(job_succeed(next)), ARRAY(DTYPE_F32, SCALAR, 6));
    ck_assert_uint_eq(tensor_count(), 0);
}
END_TEST

START_TEST(an_agent_without_its_gpu_exits_and_says_why)
{
    static const struct {
        const char *device, *variable, *cause, *remedy;
    } cases[] = {
        {"cuda:0", "TSHARD_STANDIN_DEVICES=0", "driver", "install"},
        {"cuda:9", "TSHARD_STANDIN_DEVICES=1", "no such GPU", "nvidia-smi"},
    };
    CLUSTER_START(0);
    struct command command = agent_command(0, cases[_i].device);
    command.log = test_path("log");
    command_set(&command, cases[_i].variable);
    /* Only a driver for a GPU that the host has may yet appear. */
    ck_assert_int_eq(process_wait(command_start(command)), _i == 0 && host_has_gpu() ? 1 : 2);
    struct outcome said = {TSHARD_SYSTEM, file_read(command.log).data};
    EXPECT_FAILURE(said, ANY_FAILURE, cases[_i].device, cases[_i].cause, cases[_i].remedy);

    const tshard_cluster_info *info;
    MUST(tshard_cluster_show(client, &info));
    ck_assert_uint_eq(info->rank_count, 0);
    tshard_free(info);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("injected");
    TCase *tests = cluster_add_case(suite, "injected");
    tcase_add_test(tests, out_of_memory_is_explained_and_passes);
    tcase_add_test(tests, a_sticky_error_is_explained_and_the_agent_exits_to_be_restarted);
    tcase_add_test(tests, an_nccl_error_is_explained_and_a_new_communicator_works);
    tcase_add_test(tests, a_hung_collective_ends_at_the_deadline_and_the_next_job_runs);
    tcase_add_loop_test(tests, an_agent_without_its_gpu_exits_and_says_why, 0, 2);
    return suite;
}
