/* What the CUDA back end says when a library fails. These call NVIDIA's real libraries, for their
 * words, and need no GPU. */
#include <string.h>

#include "agent/cuda/device/library_errors.h"
#include "proto/base/arena.h"
#include "tests/suite.h"

/* The warnings follow the formats in NCCL 2.28's source. */
static const struct {
    ncclResult_t result;
    enum error_code code;
    const char *warning, *advice;
} nccl_failures[] = {
    {ncclSystemError, ERROR_SYSTEM,
     "Error while creating shared memory segment /dev/shm/nccl-Ab12Cd (size 9637888), error: No "
     "space left on device (28)",
     "--shm-size"},
    {ncclSystemError, ERROR_SYSTEM,
     "Error while creating shared memory segment /dev/shm/nccl-Ab12Cd (size 9637888), error: Too "
     "many open files (24)",
     "LimitNOFILE"},
    {ncclSystemError, ERROR_SYSTEM,
     "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory", "LimitMEMLOCK"},
    {ncclInvalidUsage, ERROR_INVALID,
     "Duplicate GPU detected : rank 1 and rank 0 both on CUDA device 1b000", "its own --device"},
    {ncclInvalidUsage, ERROR_SYSTEM,
     "Mismatched NCCL version detected : rank 1 version 22602 rank 0 version 22809", "same NCCL"},
    {ncclInvalidUsage, ERROR_SYSTEM, "Bootstrap : no socket interface found", "--interface"},
    {ncclUnhandledCudaError, ERROR_MEMORY, "Cuda failure 2 'out of memory'", "--memory"},
    {ncclRemoteError, ERROR_PEER,
     "socketPollConnect: connect to 172.17.0.1<4321> returned No route to host, exceeded error "
     "retry count after 35 attempts",
     "firewall"},
    {ncclRemoteError, ERROR_PEER, "socketProgress: Connection closed by remote peer gpu07<5123>",
     "another member"},
    {ncclSystemError, ERROR_PEER,
     "socketProgressOpt: Call to recv from 10.0.0.7<5123> failed : Connection reset by peer",
     "another member"},
    {ncclInternalError, ERROR_SYSTEM, "", "NCCL_DEBUG=INFO"},
};

START_TEST(an_nccl_failure_has_the_call_the_warning_and_a_remedy)
{
    struct error error;
    explain_nccl(nccl_failures[_i].result, "ncclAllReduce", nccl_failures[_i].warning, &error);
    ck_assert_int_eq(error.code, nccl_failures[_i].code);
    const char *parts[] = {"ncclAllReduce", ncclGetErrorString(nccl_failures[_i].result),
                           nccl_failures[_i].warning, nccl_failures[_i].advice};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        ck_assert_msg(strstr(error.message, parts[i]), "no \"%s\" in %s", parts[i], error.message);
}
END_TEST

START_TEST(nccl_is_quoted_after_a_real_failure)
{
    struct error error;
    ck_assert(!check_nccl(ncclGroupEnd(), "ncclGroupEnd", &error));
    ck_assert_msg(strstr(error.message, "not in a group call"), "%s", error.message);
}
END_TEST

START_TEST(errors_that_spoil_the_device_are_fatal)
{
    const int sticky[] = {226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
    struct error error;
    for (size_t i = 0; i < COUNT_OF(sticky); i++) {
        ck_assert(!check_cuda(sticky[i], "cudaStreamQuery", &error));
        ck_assert_msg(error.code == ERROR_FATAL, "%s", error.message);
    }
    ck_assert(!check_cuda(cudaErrorMemoryAllocation, "cudaMalloc", &error));
    ck_assert_int_eq(error.code, ERROR_MEMORY);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("cuda failures");
    TCase *tests = suite_add_case(suite, "messages");
    tcase_add_loop_test(tests, an_nccl_failure_has_the_call_the_warning_and_a_remedy, 0,
                        COUNT_OF(nccl_failures));
    tcase_add_test(tests, nccl_is_quoted_after_a_real_failure);
    tcase_add_test(tests, errors_that_spoil_the_device_are_fatal);
    return suite;
}
