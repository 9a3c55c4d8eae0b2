/* How the CUDA back end meets each injected fault, seen through agent/backend.h. */
#include <stdlib.h>
#include <string.h>

#include "agent/base/module.h"
#include "tests/backend/launch.h"

enum {
    ELEMENTS = 1000,
    BYTES = ELEMENTS * sizeof(float),
};

/* Requires the code and the three parts of a message: the call, the library's words, and the
 * remedy. */
static void require_failure(enum error_code code, const char *call, const char *words,
                            const char *remedy)
{
    require(failure.code == code && strstr(failure.message, call) &&
                strstr(failure.message, words) && strstr(failure.message, remedy),
            "error %d: %s", failure.code, failure.message);
}

static void open_in_vain(int index)
{
    require_success(backend = module_load("cuda", &failure));
    struct abort_signal never = {.descriptor = -1};
    struct device_options options = {.index = index, .threads = 1, .abort = &never};
    ck_assert_ptr_null(backend->open(&options, &facts, &failure));
}

static struct operand allocate_floats(void)
{
    struct operand floats = {.view = view_flat(DTYPE_F32, 0, ELEMENTS)};
    require_success(floats.buffer = backend->allocate(device, BYTES, &failure));
    return floats;
}

static bool fill_and_read(const struct operand *floats)
{
    struct fill fill = {.kind = FILL_CONSTANT, .target = *floats, .first = {.real = 7}};
    float last = 0;
    if (!PERFORM(FILL, .fill = &fill) ||
        !backend->read(device, LANE_EXECUTOR, floats->buffer, BYTES - sizeof last, &last,
                       sizeof last, &failure))
        return false;
    require(last == 7, "read %g", last);
    return true;
}

START_TEST(no_driver_is_explained)
{
    setenv("TSHARD_STANDIN_DEVICES", "0", 1);
    open_in_vain(0);
    require_failure(ERROR_SYSTEM, "cudaGetDeviceCount", "driver version is insufficient",
                    "install NVIDIA's driver");
}
END_TEST

START_TEST(a_missing_index_is_explained)
{
    open_in_vain(9);
    require_failure(ERROR_NOT_FOUND, "cuda:9", "sees 1", "CUDA_VISIBLE_DEVICES");
}
END_TEST

START_TEST(a_full_gpu_does_not_open)
{
    setenv("TSHARD_STANDIN_MEMORY", "1MiB", 1);
    open_in_vain(0);
    require_failure(ERROR_MEMORY, "cudaMalloc", "out of memory", "nvidia-smi");
}
END_TEST

START_TEST(a_missing_interface_is_explained)
{
    harness_open(1, "nonesuch0");
    struct card card;
    ck_assert_ptr_null(backend->communicator_open(device, 0, 2, true, &card, &failure));
    require_failure(ERROR_SYSTEM, "ncclGetUniqueId", "no socket interface", "--interface");
    harness_close();
}
END_TEST

START_TEST(running_out_of_memory_passes)
{
    /* The first allocation is the workspace for products. */
    setenv("TSHARD_STANDIN_FAULT", "oom:2", 1);
    harness_open(1, NULL);
    ck_assert_ptr_null(backend->allocate(device, BYTES, &failure));
    require_failure(ERROR_MEMORY, "cudaMalloc", "out of memory", "--memory");
    require_success(backend->recover(device, &failure));
    struct operand floats = allocate_floats();
    require_success(fill_and_read(&floats));
    backend->release(device, floats.buffer);
    harness_close();
}
END_TEST

START_TEST(a_sticky_error_is_fatal)
{
    setenv("TSHARD_STANDIN_FAULT", "sticky:2", 1);
    harness_open(1, NULL);
    struct operand floats = allocate_floats();
    require_success(fill_and_read(&floats));
    ck_assert(!fill_and_read(&floats));
    require_failure(ERROR_FATAL, "Query", "illegal memory access", "must restart");
    ck_assert(!backend->recover(device, &failure));
    ck_assert_int_eq(failure.code, ERROR_FATAL);
    backend->release(device, floats.buffer);
    harness_close();
}
END_TEST

static struct transfer sum_on(const struct group *group)
{
    return (struct transfer){TRANSFER_ALL_REDUCE, group->communicator, .reduction = REDUCTION_SUM,
                             .source = allocate_floats(), .target = allocate_floats()};
}

static void release_sum(const struct transfer *sum)
{
    backend->release(device, sum->source.buffer);
    backend->release(device, sum->target.buffer);
}

static const char *const launch_faults[] = {"nccl", "hang"};
static const char *launch_fault;

static void inject_on_rank_1(void)
{
    if (rank == 1)
        setenv("TSHARD_STANDIN_FAULT", launch_fault, 1);
}

/* Only a rank that is told of the fault ends its wait by itself. The daemon aborts the others. */
static void fail_a_sum_then_regroup(void)
{
    bool told = rank == 1 && strcmp(launch_fault, "nccl") == 0;
    struct group group = group_of_first(rank_count);
    group_form(&group, true);
    struct transfer sum = sum_on(&group);
    require_success(PERFORM(COMMUNICATE, .transfers = &sum, .transfer_count = 1));
    if (!told)
        abort_raise_soon();
    require(!backend->finish(device, &failure), "the sum ended");
    if (told)
        require_failure(ERROR_PEER, "ncclAllReduce: unhandled system error",
                        "Connection closed by remote peer", "see its log");
    else
        require(failure.code == ERROR_CANCELLED, "%s", failure.message);
    abort_raise();
    group_close(&group);
    require_success(backend->recover(device, &failure));
    abort_lower();
    release_sum(&sum);
    group_form(&group, true);
    launch_check_every_kind(&group, ELEMENTS);
    group_close(&group);
}

START_TEST(a_failed_launch_ends_and_the_group_forms_again)
{
    launch_fault = launch_faults[_i];
    ranks_run(2, inject_on_rank_1, fail_a_sum_then_regroup);
}
END_TEST

static int closed_first;

/* Rank 1 stays away, so one sum hangs on the GPU while the other is still connecting. */
static void abort_while_connecting(void)
{
    struct group groups[] = {group_of_first(rank_count), group_of_first(rank_count)};
    group_form(&groups[0], true);
    group_form(&groups[1], true);
    struct transfer sums[] = {sum_on(&groups[0]), sum_on(&groups[1])};
    if (rank == 0) {
        abort_raise_soon();
        require(!PERFORM(COMMUNICATE, .transfers = sums, .transfer_count = 2),
                "both were launched");
        require(failure.code == ERROR_CANCELLED, "%s", failure.message);
    }
    group_meet(&groups[0]);
    struct communicator *closing[] = {groups[closed_first].communicator,
                                      groups[!closed_first].communicator};
    abort_raise();
    backend->communicators_close(device, closing, 2);
    require_success(backend->recover(device, &failure));
    abort_lower();
    release_sum(&sums[0]);
    release_sum(&sums[1]);
}

START_TEST(an_abort_ends_a_launch_that_is_still_connecting)
{
    closed_first = _i;
    setenv("TSHARD_STANDIN_FAULT", "connect:2", 1);
    ranks_run(2, NULL, abort_while_connecting);
}
END_TEST

static void sum_on_a_spoilt_device(void)
{
    struct group group = group_of_first(rank_count);
    group_form(&group, true);
    struct transfer sum = sum_on(&group);
    group_meet(&group);
    require(!fill_and_read(&sum.source), "the kernel did not fault");
    require(!PERFORM(COMMUNICATE, .transfers = &sum, .transfer_count = 1), "the sum was launched");
    require_failure(ERROR_FATAL, "ncclAllReduce", "illegal memory access", "must restart");
    group_close(&group);
    release_sum(&sum);
}

START_TEST(a_sticky_error_that_nccl_meets_is_fatal)
{
    setenv("TSHARD_STANDIN_FAULT", "sticky", 1);
    ranks_run(2, NULL, sum_on_a_spoilt_device);
}
END_TEST

static void claim_one_host(void)
{
    setenv("NCCL_HOSTID", "one", 1);
}

static void connect_in_vain(void)
{
    struct group group = group_of_first(rank_count);
    struct card *cards = group_open(&group, true);
    require(!backend->communicator_connect(device, group.communicator, cards, &failure),
            "two ranks shared a GPU");
    require_failure(ERROR_INVALID, "ncclCommInitRankConfig", "Duplicate GPU", "its own --device");
    free(cards);
    group_close(&group);
}

START_TEST(two_ranks_on_one_gpu_are_explained)
{
    ranks_run(2, claim_one_host, connect_in_vain);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("faults");
    TCase *tests = suite_add_case(suite, "faults");
    tcase_add_test(tests, no_driver_is_explained);
    tcase_add_test(tests, a_missing_index_is_explained);
    tcase_add_test(tests, a_full_gpu_does_not_open);
    tcase_add_test(tests, a_missing_interface_is_explained);
    tcase_add_test(tests, running_out_of_memory_passes);
    tcase_add_test(tests, a_sticky_error_is_fatal);
    tcase_add_loop_test(tests, a_failed_launch_ends_and_the_group_forms_again, 0,
                        COUNT(launch_faults));
    tcase_add_loop_test(tests, an_abort_ends_a_launch_that_is_still_connecting, 0, 2);
    tcase_add_test(tests, a_sticky_error_that_nccl_meets_is_fatal);
    tcase_add_test(tests, two_ranks_on_one_gpu_are_explained);
    return suite;
}
