/* Trials of communicators and their operations. Each rank has its own device, unless a trial moves
 * it. */
#include <math.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/tensor/half.h"
#include "tests/gpu/standin/checks/trial.h"

static void settle(ncclComm_t communicator)
{
    ncclResult_t state;
    while (ncclCommGetAsyncError(communicator, &state) == ncclSuccess && state == ncclInProgress)
        usleep(100);
    if (state != ncclSuccess)
        trial_fail(ncclGetLastError(communicator));
}

static void await(ncclComm_t communicator, ncclResult_t result)
{
    expect(result == ncclSuccess || result == ncclInProgress);
    settle(communicator);
}

static ncclComm_t join(void)
{
    static ncclUniqueId id;
    static int joins;
    if (trial_rank == 0 && !(joins++ > 0 && planted("ID reused")))
        succeed(ncclGetUniqueId(&id));
    trial_share(&id, sizeof id);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t communicator;
    expect(ncclCommInitRankConfig(&communicator, trial_ranks, id, trial_rank, &config) ==
           ncclInProgress);
    if (!planted("init not awaited"))
        settle(communicator);
    return communicator;
}

static bool planted_on_one(const char *bug)
{
    return trial_rank == 1 && planted(bug);
}

static void sum_then_gather(void)
{
    ncclComm_t first = join(), second = join();
    int numbers[8] = {trial_rank + 1, 1};
    int *sums = planted("host buffer") ? numbers : upload(numbers, sizeof numbers);
    int *all = upload(numbers, sizeof numbers);
    if (planted_on_one("other order"))
        await(first, ncclAllGather(sums, all, 1, ncclInt32, first, stream));
    ncclComm_t used = planted_on_one("other communicator") ? second : first;
    ncclDataType_t type = planted_on_one("other type") ? ncclFloat32 : ncclInt32;
    ncclResult_t result = ncclAllReduce(
        sums, sums + planted("shifted in place"), planted_on_one("other count") ? 1 : 2, type,
        planted_on_one("other op") ? ncclMax : ncclSum, used, stream);
    if (planted("kernel too soon"))
        succeed(launch_increment(stream, 1, 1, sums, 1));
    if (!planted("launch not awaited"))
        await(used, result);
    succeed(launch_increment(planted("launch not awaited") ? NULL : stream, 1, 1, sums, 1));
    await(first, ncclAllGather(sums, all, 1, ncclInt32, first, stream));
    download(numbers, all, sizeof numbers);
    for (int i = 0; i < trial_ranks; i++)
        expect(numbers[i] == trial_ranks * (trial_ranks + 1) / 2 + 1);
}

static void pass_around_a_ring(void)
{
    ncclComm_t communicator = join();
    int number = trial_rank, *mine = upload(&number, 4), *theirs = upload(&number, 4);
    int next = (trial_rank + 1) % trial_ranks,
        before = (trial_rank + trial_ranks - 1) % trial_ranks;
    succeed(ncclGroupStart());
    succeed(ncclSend(mine, 1, ncclInt32, next, communicator, stream));
    if (planted_on_one("empty send unpaired"))
        succeed(ncclSend(mine, 0, ncclInt32, next, communicator, stream));
    if (planted("sends not grouped")) {
        await(communicator, ncclGroupEnd());
        succeed(ncclGroupStart());
    }
    if (!planted_on_one("receive forgotten"))
        succeed(
            ncclRecv(theirs, !planted("short receive"), ncclInt32, before, communicator, stream));
    await(communicator, ncclGroupEnd());
    await(communicator, ncclBroadcast(mine, mine, 1, ncclInt32, 0, communicator, stream));
    download(&number, theirs, 4);
    expect(number == before);
}

static void all_reduce(ncclComm_t communicator, void *numbers, size_t count, size_t bytes,
                       ncclDataType_t type, ncclRedOp_t reduction)
{
    void *device = upload(numbers, bytes);
    await(communicator,
          ncclAllReduce(device, device, count, type, reduction, communicator, stream));
    download(numbers, device, bytes);
}

static void find_a_max_with_nan(void)
{
    float mine = trial_rank == 1 ? NAN : 1, pair[2] = {mine, (float)!!isnan(mine)};
    all_reduce(join(), pair, 2, sizeof pair, ncclFloat32, ncclMax);
    float max = pair[1] > 0 && !planted("NaN expected of max") ? NAN : pair[0];
    expect(isnan(max));
}

static void sum_int16(void)
{
    int32_t wide = 20000 * trial_rank - 3;
    int16_t narrow = (int16_t)wide;
    bool widened = !planted("int16 as half") && !planted("int16 as a type");
    ncclDataType_t narrow_type = planted("int16 as half") ? ncclFloat16 : ncclNumTypes;
    if (widened)
        all_reduce(join(), &wide, 1, sizeof wide, ncclInt32, ncclSum);
    else
        all_reduce(join(), &narrow, 1, sizeof narrow, narrow_type, ncclSum);
    expect((widened ? wide : narrow) == 19994);
}

/* The 256 comes first in the ring, so a sum in bf16 loses each 1 that is added to it. */
static void sum_bf16(void)
{
    float wide = trial_rank == 1 ? 256 : 1;
    uint16_t narrow = bf16_from_f32(wide);
    if (planted("one rounding expected")) {
        all_reduce(join(), &narrow, 1, sizeof narrow, ncclBfloat16, ncclSum);
        wide = bf16_to_f32(narrow);
    } else {
        all_reduce(join(), &wide, 1, sizeof wide, ncclFloat32, ncclSum);
    }
    expect(wide == 258);
}

/* Rank 1 never arrives, so a barrier must not let rank 0 through. Nor may NCCL say why. */
static void wait_for_the_dead(void)
{
    ncclComm_t first = join(), second = join();
    if (trial_rank == 1)
        return;
    int *token = upload(&(int){0}, 4);
    size_t count = planted("empty barrier") ? 0 : 1;
    await(first, ncclAllReduce(token, token, count, ncclInt32, ncclSum, first, stream));
    await(second, ncclAllReduce(token, token, count, ncclInt32, ncclSum, second, stream));
    for (int i = 0; i < 20; i++)
        expect(cudaStreamQuery(stream) == cudaErrorNotReady);
    settle(first);
    if (planted("aborted one by one"))
        succeed(ncclCommAbort(second));
    succeed(ncclGroupStart());
    succeed(ncclCommAbort(second));
    succeed(ncclCommAbort(first));
    succeed(ncclGroupEnd());
    succeed(cudaStreamSynchronize(stream));
    if (planted("used after abort"))
        ncclAllReduce(token, token, 1, ncclInt32, ncclSum, first, stream);
}

static void share_a_gpu(void)
{
    char host[16];
    snprintf(host, sizeof host, "%d", planted("one host ID") ? 0 : trial_rank);
    setenv("NCCL_HOSTID", host, 1);
    succeed(cudaSetDevice(0));
    join();
}

const struct trial nccl_trials[] = {
    {"other order", sum_then_gather, "disagreement: rank", 8},
    {"other communicator", sum_then_gather, "on another communicator", 2},
    {"other count", sum_then_gather, "ncclAllReduce(count 1,", 3},
    {"other type", sum_then_gather, "ncclAllReduce(count 2, type 7,", 2},
    {"other op", sum_then_gather, "ncclAllReduce(count 2, type 2, op 2", 2},
    {"host buffer", sum_then_gather, "device access: ncclAllReduce was given", 2},
    {"shifted in place", sum_then_gather, "overlap but are not in place", 2},
    {"ID reused", sum_then_gather, "violation: unique ID", 2},
    {"init not awaited", sum_then_gather, "in progress: ncclAllReduce was called", 2},
    {"launch not awaited", sum_then_gather, "in progress: ncclAllGather was called", 2},
    {"kernel too soon", sum_then_gather, "in progress: a kernel would overtake", 2},
    {"receive forgotten", pass_around_a_ring, "violation: unpaired", 3},
    {"empty send unpaired", pass_around_a_ring, "violation: unpaired", 2},
    {"sends not grouped", pass_around_a_ring, "violation: unpaired", 2},
    {"sends not grouped", pass_around_a_ring, "unpaired: rank 0 waits in ncclSend", 1},
    {"short receive", pass_around_a_ring, "violation: disagreement", 2},
    {"NaN expected of max", find_a_max_with_nan, "wrong result: isnan(max)", 2},
    {"int16 as half", sum_int16, "wrong result: (widened", 2},
    {"int16 as a type", sum_int16, "NCCL has no type 12", 2},
    {"one rounding expected", sum_bf16, "wrong result: wide == 258", 3},
    {"empty barrier", wait_for_the_dead, "wrong result: cudaStreamQuery", 2},
    {"aborted one by one", wait_for_the_dead, "violation: abort", 2},
    {"used after abort", wait_for_the_dead, "or an aborted one", 2},
    {"one host ID", share_a_gpu, "Duplicate GPU detected", 2},
    {0},
};
