/* What each NCCL operation reads, sends and writes. */
#include <math.h>
#include <stdlib.h>

#include "tests/gpu/standin/communicator.h"
#include "tests/gpu/standin/memory.h"
#include "tests/gpu/standin/real.h"

/* How many times `count` elements a buffer holds. */
enum extent {
    EXTENT_NONE,
    EXTENT_ONE,
    EXTENT_ONE_ON_ROOT,
    EXTENT_EACH_MEMBER
};

static const struct {
    const char *name;
    enum extent source, target;
    bool reduces;
} kinds[OPERATION_KIND_COUNT] = {
    [OPERATION_SEND] = {"ncclSend", EXTENT_ONE, EXTENT_NONE},
    [OPERATION_RECEIVE] = {"ncclRecv", EXTENT_NONE, EXTENT_ONE},
    [OPERATION_ALL_REDUCE] = {"ncclAllReduce", EXTENT_ONE, EXTENT_ONE, true},
    [OPERATION_REDUCE_SCATTER] = {"ncclReduceScatter", EXTENT_EACH_MEMBER, EXTENT_ONE, true},
    [OPERATION_REDUCE] = {"ncclReduce", EXTENT_ONE, EXTENT_ONE_ON_ROOT, true},
    [OPERATION_ALL_GATHER] = {"ncclAllGather", EXTENT_ONE, EXTENT_EACH_MEMBER},
    [OPERATION_BROADCAST] = {"ncclBroadcast", EXTENT_ONE_ON_ROOT, EXTENT_ONE},
};

static const struct element {
    size_t bytes;
    bool is_signed, is_real;
    cudaDataType real;
} elements[ncclBfloat16 + 1] = {
    [ncclInt8] = {1, true},
    [ncclUint8] = {1},
    [ncclInt32] = {4, true},
    [ncclUint32] = {4},
    [ncclInt64] = {8, true},
    [ncclUint64] = {8},
    [ncclFloat16] = {2, true, true, CUDA_R_16F},
    [ncclBfloat16] = {2, true, true, CUDA_R_16BF},
    [ncclFloat32] = {4, true, true, CUDA_R_32F},
    [ncclFloat64] = {8, true, true, CUDA_R_64F},
};

const char *operation_name(enum operation_kind kind)
{
    return kinds[kind].name;
}

static size_t part_bytes(const struct operation *operation)
{
    return operation->signature.count * elements[operation->signature.type].bytes;
}

static size_t extent_bytes(const struct operation *operation, enum extent extent, int member)
{
    if (extent == EXTENT_EACH_MEMBER)
        return part_bytes(operation) * operation->communicator->size;
    bool present = extent == EXTENT_ONE ||
                   (extent == EXTENT_ONE_ON_ROOT && member == operation->signature.root);
    return present ? part_bytes(operation) : 0;
}

static size_t source_bytes(const struct operation *operation)
{
    return extent_bytes(operation, kinds[operation->signature.kind].source,
                        operation->communicator->rank);
}

static size_t target_bytes(const struct operation *operation)
{
    return extent_bytes(operation, kinds[operation->signature.kind].target,
                        operation->communicator->rank);
}

static void check_buffer(const struct operation *operation, const void *start, size_t bytes)
{
    const char *call = operation_name(operation->signature.kind);
    if (bytes == 0)
        return;
    memory_check(call, operation->communicator->device, start, bytes);
    if ((uintptr_t)start % elements[operation->signature.type].bytes)
        violation("device access", "%s was given a misaligned buffer", call);
}

void operation_check(const struct operation *operation)
{
    const struct signature *signature = &operation->signature;
    const char *call = operation_name(signature->kind);
    unsigned size = (unsigned)operation->communicator->size;
    if ((unsigned)signature->type >= ncclNumTypes || (unsigned)signature->reduction >= ncclNumOps)
        violation("argument", "%s: NCCL has no type %d, or no op %d", call, signature->type,
                  signature->reduction);
    if (signature->type > ncclBfloat16 || signature->reduction == ncclAvg)
        violation("not modelled", "fp8 and ncclAvg");
    if ((unsigned)signature->root >= size || (unsigned)operation->peer >= size)
        violation("argument", "%s names a rank outside its communicator of %u", call, size);
    size_t source = source_bytes(operation), target = target_bytes(operation);
    check_buffer(operation, operation->source, source);
    check_buffer(operation, operation->target, target);
    size_t own_part = operation->communicator->rank * part_bytes(operation);
    if (ranges_overlap(operation->source, source, operation->target, target) &&
        (const char *)operation->source + (source > target ? own_part : 0) !=
            (char *)operation->target + (target > source ? own_part : 0))
        violation("argument", "%s has buffers that overlap but are not in place", call);
}

bool operation_involves(const struct operation *operation, int member)
{
    return operation->signature.kind > OPERATION_RECEIVE || member == operation->peer;
}

static void move_bytes(const struct operation *operation, const void *buffer, void *target,
                       const void *source, size_t bytes)
{
    const char *call = operation_name(operation->signature.kind);
    if (bytes == 0)
        return;
    memory_open(call, operation->communicator->device, buffer, bytes);
    memcpy(target, source, bytes);
    memory_close(buffer, bytes);
}

void operation_start(struct operation *operation)
{
    size_t bytes = source_bytes(operation);
    operation->contribution = standin_allocate(bytes);
    operation->received =
        standin_allocate(operation->communicator->size * sizeof *operation->received);
    move_bytes(operation, operation->source, operation->contribution, operation->source, bytes);
}

char *operation_payload(const struct operation *operation, int member, size_t *bytes)
{
    enum operation_kind kind = operation->signature.kind;
    bool wanted = kind != OPERATION_REDUCE || member == operation->signature.root;
    *bytes = wanted && source_bytes(operation) ? part_bytes(operation) : 0;
    return operation->contribution + (kind == OPERATION_REDUCE_SCATTER ? member * *bytes : 0);
}

/* Like NCCL, this rounds at every step, and its max and min discard NaN. */
static void combine_reals(const struct signature *signature, char *total, const char *part)
{
    cudaDataType type = elements[signature->type].real;
    ncclRedOp_t reduction = signature->reduction;
    for (size_t i = 0; i < signature->count; i++) {
        double one = real_load(type, total, i), other = real_load(type, part, i);
        real_store(type, total, i,
                   reduction == ncclSum    ? one + other
                   : reduction == ncclProd ? one * other
                   : reduction == ncclMax  ? fmax(one, other)
                                           : fmin(one, other));
    }
}

static void combine_integers(const struct signature *signature, char *total, const char *part)
{
    const struct element *element = &elements[signature->type];
    ncclRedOp_t reduction = signature->reduction;
    /* With the sign bit flipped, signed numbers compare as unsigned ones. */
    uint64_t flip = (uint64_t)element->is_signed << (8 * element->bytes - 1);
    for (size_t at = 0; at < signature->count * element->bytes; at += element->bytes) {
        uint64_t one = 0, other = 0;
        memcpy(&one, total + at, element->bytes);
        memcpy(&other, part + at, element->bytes);
        bool keep = ((one ^ flip) > (other ^ flip)) == (reduction == ncclMax);
        one = reduction == ncclSum    ? one + other
              : reduction == ncclProd ? one * other
              : keep                  ? one
                                      : other;
        memcpy(total + at, &one, element->bytes);
    }
}

/* Combines the terms around a ring that ends at whoever gets the result, and so not in the order of
 * the ranks. */
static const char *reduce(const struct operation *operation)
{
    const struct signature *signature = &operation->signature;
    int size = operation->communicator->size;
    int last = signature->kind == OPERATION_ALL_REDUCE ? 0 : operation->communicator->rank;
    char *total = operation->received[(last + 1) % size]->payload;
    for (int step = 2; step <= size; step++)
        (elements[signature->type].is_real ? combine_reals : combine_integers)(
            signature, total, operation->received[(last + step) % size]->payload);
    return total;
}

void operation_finish(const struct operation *operation)
{
    enum operation_kind kind = operation->signature.kind;
    size_t bytes = part_bytes(operation);
    char *target = operation->target;
    if (target_bytes(operation) == 0)
        return;
    if (kinds[kind].reduces) {
        move_bytes(operation, target, target, reduce(operation), bytes);
        return;
    }
    for (int i = 0; i < operation->communicator->size; i++) {
        const struct message *message = operation->received[i];
        if (message && message->header.bytes) {
            move_bytes(operation, target, target, message->payload, bytes);
            target += bytes;
        }
    }
}

void operation_destroy(struct operation *operation)
{
    for (int i = 0; operation->received && i < operation->communicator->size; i++)
        message_destroy(operation->received[i]);
    free(operation->received);
    free(operation->contribution);
    free(operation);
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    struct signature signature = {OPERATION_SEND, datatype, .count = count};
    return group_add(&(struct operation){signature, comm, peer, sendbuff, NULL, stream});
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    struct signature signature = {OPERATION_RECEIVE, datatype, .count = count};
    return group_add(&(struct operation){signature, comm, peer, NULL, recvbuff, stream});
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream)
{
    struct signature signature = {OPERATION_ALL_REDUCE, datatype, op, 0, count};
    return group_add(&(struct operation){signature, comm, 0, sendbuff, recvbuff, stream});
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream)
{
    struct signature signature = {OPERATION_REDUCE_SCATTER, datatype, op, 0, recvcount};
    return group_add(&(struct operation){signature, comm, 0, sendbuff, recvbuff, stream});
}

ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)
{
    struct signature signature = {OPERATION_REDUCE, datatype, op, root, count};
    return group_add(&(struct operation){signature, comm, 0, sendbuff, recvbuff, stream});
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream)
{
    struct signature signature = {OPERATION_ALL_GATHER, datatype, .count = sendcount};
    return group_add(&(struct operation){signature, comm, 0, sendbuff, recvbuff, stream});
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream)
{
    struct signature signature = {OPERATION_BROADCAST, datatype, .root = root, .count = count};
    return group_add(&(struct operation){signature, comm, 0, sendbuff, recvbuff, stream});
}
