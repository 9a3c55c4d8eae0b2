#include "agent/cuda/collectives/communicator.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/cuda/device/nccl_abort.h"
#include "agent/cuda/device/pool.h"
#include "proto/base/arena.h"

void communicators_configure(const char *interface)
{
    /* If this were merely unset, nccl.conf could make communicators blocking after all. */
    setenv("NCCL_COMM_BLOCKING", "0", 1);
    /* NCCL_COMM_ID would give every communicator the same address. */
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
    if (!pool_empty(device, error) ||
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
    nccl_abort(device->index, handles, connected);
    free(handles);
}
