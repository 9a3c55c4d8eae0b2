/* NCCL communicators. They are non-blocking, since only those can be aborted safely. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/cuda/device/device.h"
#include "agent/cuda/device/nccl_abort.h"
#include "proto/base/arena.h"

struct communicator {
    struct watch watch;
    ncclUniqueId id;
    int member, size;
};

static const ncclDataType_t nccl_types[DTYPE_COUNT] = {
    [DTYPE_F64] = ncclFloat64, [DTYPE_F32] = ncclFloat32, [DTYPE_I64] = ncclInt64,
    [DTYPE_I32] = ncclInt32,   [DTYPE_U8] = ncclUint8,
};

static const ncclRedOp_t nccl_reductions[REDUCTION_COUNT] = {
    [REDUCTION_SUM] = ncclSum,
    [REDUCTION_PROD] = ncclProd,
    [REDUCTION_MAX] = ncclMax,
    [REDUCTION_MIN] = ncclMin,
};

static const char *const nccl_calls[TRANSFER_KIND_COUNT] = {
    [TRANSFER_SEND] = "ncclSend",
    [TRANSFER_RECEIVE] = "ncclRecv",
    [TRANSFER_ALL_REDUCE] = "ncclAllReduce",
    [TRANSFER_REDUCE_SCATTER] = "ncclReduceScatter",
    [TRANSFER_REDUCE] = "ncclReduce",
    [TRANSFER_ALL_GATHER] = "ncclAllGather",
    [TRANSFER_BROADCAST] = "ncclBroadcast",
};

void communicators_configure(const char *interface)
{
    /* Set, not unset, or nccl.conf could make communicators blocking after all. */
    setenv("NCCL_COMM_BLOCKING", "0", 1);
    /* This would give every communicator one address. */
    unsetenv("NCCL_COMM_ID");
    /* NCCL and cuBLASLt log to stdout. NCCL_DEBUG_FILE=/dev/stderr is no cure: NCCL cannot open the
     * journal's socket that way, and would truncate a file. */
    dup2(STDERR_FILENO, STDOUT_FILENO);

    /* Loopback is the agent's default, so it yields to a choice that the user gave NCCL. */
    bool loopback = interface && strcmp(interface, "lo") == 0;
    if (!interface || (loopback && getenv("NCCL_SOCKET_IFNAME")))
        return;
    if (loopback)
        setenv("NCCL_NET", "Socket", 0);
    /* Without the "=", eth1 would match eth10 too. */
    struct arena arena = {0};
    setenv("NCCL_SOCKET_IFNAME", arena_format(&arena, "=%s", interface), 1);
    arena_free(&arena);
}

struct communicator *communicator_open(struct device *device, int member, int size, bool one_node,
                                       struct card *card, struct error *error)
{
    (void)one_node; /* NCCL has one interface for the whole process */
    card->size = 0;
    if (member == 0) {
        ncclUniqueId id;
        if (!device_enter(device, error) || !CALL_NCCL(error, ncclGetUniqueId, &id))
            return NULL;
        memcpy(card->data, &id, sizeof id);
        card->size = sizeof id;
    }
    struct communicator *communicator = heap_allocate(1, sizeof *communicator);
    communicator->member = member;
    communicator->size = size;
    return communicator;
}

bool communicator_connect(struct device *device, struct communicator *communicator,
                          const struct card *cards, struct error *error)
{
    if (cards[0].size != sizeof communicator->id)
        return fail(error, ERROR_PROTOCOL,
                    "member 0 sent no NCCL ID; every member of a group must be on a GPU");
    memcpy(&communicator->id, cards[0].data, sizeof communicator->id);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    /* NCCL allocates outside the pool, and loads kernels, which needs an idle GPU. */
    if (!memory_empty_pool(device, error) ||
        !CALL_NCCL(error, ncclCommInitRankConfig, &communicator->watch.handle, communicator->size,
                   communicator->id, communicator->member, &config))
        return false;
    struct stream *stream = &device->streams[LANE_EXECUTOR];
    stream_watch(stream, &communicator->watch, "ncclCommInitRankConfig");
    return stream_finish(stream, error);
}

void communicators_close(struct device *device, struct communicator **communicators, size_t count)
{
    ncclComm_t *handles = heap_allocate(count, sizeof(ncclComm_t));
    size_t connected = 0;
    for (size_t i = 0; i < count; i++) {
        struct watch *watch = &communicators[i]->watch;
        stream_unwatch(&device->streams[LANE_EXECUTOR], watch);
        if (watch->handle)
            handles[connected++] = watch->handle;
        free(communicators[i]);
    }
    abort_communicators(device->index, handles, connected);
    free(handles);
}

static ncclResult_t enqueue(const struct transfer *transfer, cudaStream_t stream)
{
    enum transfer_kind kind = transfer->kind;
    ncclComm_t handle = transfer->communicator->watch.handle;
    int peer = transfer->peer;
    bool root = peer == transfer->communicator->member;
    bool sends = kind != TRANSFER_RECEIVE && (kind != TRANSFER_BROADCAST || root);
    bool receives = kind != TRANSFER_SEND && (kind != TRANSFER_REDUCE || root);
    const char *source = sends ? operand_data(&transfer->source) : NULL;
    char *target = receives ? operand_data(&transfer->target) : NULL;
    const struct view *counted =
        sends && kind != TRANSFER_REDUCE_SCATTER ? &transfer->source.view : &transfer->target.view;
    size_t count = (size_t)shape_volume(&counted->shape);
    ncclDataType_t type = nccl_types[counted->dtype];
    ncclRedOp_t reduction = nccl_reductions[transfer->reduction];
    switch (kind) {
    case TRANSFER_SEND:
        return ncclSend(source, count, type, peer, handle, stream);
    case TRANSFER_RECEIVE:
        return ncclRecv(target, count, type, peer, handle, stream);
    case TRANSFER_ALL_REDUCE:
        return ncclAllReduce(source, target, count, type, reduction, handle, stream);
    case TRANSFER_REDUCE_SCATTER:
        return ncclReduceScatter(source, target, count, type, reduction, handle, stream);
    case TRANSFER_REDUCE:
        return ncclReduce(source, target, count, type, reduction, peer, handle, stream);
    case TRANSFER_ALL_GATHER:
        return ncclAllGather(source, target, count, type, handle, stream);
    default:
        return ncclBroadcast(source, target, count, type, peer, handle, stream);
    }
}

static bool launch_on(struct stream *stream, struct communicator *communicator,
                      const struct transfer *transfers, size_t count, struct error *error)
{
    if (!stream_admit(stream, 0, error) || !check_nccl(ncclGroupStart(), "ncclGroupStart", error))
        return false;
    bool ok = true;
    for (size_t i = 0; i < count && ok; i++) {
        if (transfers[i].communicator != communicator)
            continue;
        const char *call = nccl_calls[transfers[i].kind];
        stream_watch(stream, &communicator->watch, call);
        ok = check_nccl(enqueue(&transfers[i], stream->handle), call, error);
    }
    ncclResult_t ended = ncclGroupEnd();
    return ok && check_nccl(ended, "ncclGroupEnd", error) && stream_await_nccl(stream, error);
}

static bool precedes(const struct communicator *one, const struct communicator *other)
{
    return memcmp(&one->id, &other->id, sizeof one->id) < 0;
}

/* Of the transfers' communicators, the first after `previous`, which is NULL at the start. */
static struct communicator *next_communicator(const struct transfer *transfers, size_t count,
                                              const struct communicator *previous)
{
    struct communicator *next = NULL;
    for (size_t i = 0; i < count; i++) {
        struct communicator *candidate = transfers[i].communicator;
        if ((!previous || precedes(previous, candidate)) && (!next || precedes(candidate, next)))
            next = candidate;
    }
    return next;
}

/* A group that spans communicators cannot be aborted: aborting one waits for the group's thread,
 * which may be connecting another to a dead peer. So each has a group of its own, in the order of
 * their IDs, which is the same on every rank. NCCL would run their kernels in turn anyway. */
bool communicate(struct device *device, const struct transfer *transfers, size_t count,
                 struct error *error)
{
    bool ok = device_enter(device, error);
    for (struct communicator *next = next_communicator(transfers, count, NULL); next && ok;
         next = next_communicator(transfers, count, next))
        ok = launch_on(&device->streams[LANE_EXECUTOR], next, transfers, count, error);
    return ok;
}
