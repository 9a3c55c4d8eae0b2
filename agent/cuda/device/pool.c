#include "agent/cuda/device/pool.h"

#include <stdlib.h>

#include "agent/cuda/device/nccl_abort.h"
#include "proto/base/arena.h"
#include "proto/base/units.h"

struct allocation {
    struct buffer buffer;
    /* Until the executor's stream reaches this event, the memory may still be an earlier
     * buffer's. */
    cudaEvent_t allocated;
    struct allocation *next;
};

struct pool {
    cudaMemPool_t handle;
    /* Any thread adds released buffers to this list, and the executor's thread frees them. Another
     * thread could get its free onto the stream ahead of a collective that NCCL has yet to
     * launch. */
    _Atomic(struct allocation *) released;
    struct buffer *scratch;
};

bool pool_open(struct device *device, struct error *error)
{
    struct pool *pool = device->pool = heap_allocate(1, sizeof *pool);
    struct cudaMemPoolProps properties = {
        .allocType = cudaMemAllocationTypePinned,
        .location = {.type = cudaMemLocationTypeDevice, .id = device->index},
    };
    uint64_t keep_everything = UINT64_MAX;
    return CALL_CUDA(error, cudaMemPoolCreate, &pool->handle, &properties) &&
           CALL_CUDA(error, cudaMemPoolSetAttribute, pool->handle, cudaMemPoolAttrReleaseThreshold,
                     &keep_everything);
}

/* These calls fail only on a spoilt device, which the next wait reports. */
static void allocation_free(struct device *device, struct allocation *allocation)
{
    if (allocation->buffer.data)
        cudaFreeAsync(allocation->buffer.data, device->streams[LANE_EXECUTOR].handle);
    if (allocation->allocated)
        cudaEventDestroy(allocation->allocated);
    free(allocation);
}

static void free_released(struct device *device)
{
    struct allocation *allocation = atomic_exchange(&device->pool->released, NULL);
    while (allocation) {
        struct allocation *next = allocation->next;
        allocation_free(device, allocation);
        allocation = next;
    }
}

static void drop_scratch(struct device *device)
{
    if (device->pool->scratch)
        allocation_free(device, (struct allocation *)device->pool->scratch);
    device->pool->scratch = NULL;
}

void pool_close(struct device *device)
{
    struct pool *pool = device->pool;
    if (!pool)
        return;
    drop_scratch(device);
    free_released(device);
    if (pool->handle)
        cudaMemPoolDestroy(pool->handle);
    free(pool);
}

bool pool_empty(struct device *device, struct error *error)
{
    struct stream *stream = &device->streams[LANE_EXECUTOR];
    if (!device_enter(device, error))
        return false;
    drop_scratch(device);
    free_released(device);
    /* The pool counts a free as done only once the host has synchronised. The stream is idle by
     * then, so that cannot block. */
    return stream_finish(stream, error) &&
           CALL_CUDA(error, cudaStreamSynchronize, stream->handle) &&
           CALL_CUDA(error, cudaMemPoolTrimTo, device->pool->handle, 0);
}

void pool_trim(struct device *device)
{
    struct error ignored;
    pool_empty(device, &ignored);
}

static bool take_from_pool(struct device *device, struct buffer *buffer, struct error *error)
{
    void *data = NULL;
    if (!CALL_CUDA(error, cudaMallocFromPoolAsync, &data, (size_t)max64(buffer->bytes, 1),
                   device->pool->handle, device->streams[LANE_EXECUTOR].handle))
        return false;
    buffer->data = data;
    return true;
}

struct buffer *pool_allocate(struct device *device, int64_t bytes, struct error *error)
{
    struct stream *stream = &device->streams[LANE_EXECUTOR];
    if (!device_enter(device, error) || !stream_admit(stream, 0, error))
        return NULL;
    free_released(device);
    struct allocation *allocation = heap_allocate(1, sizeof *allocation);
    allocation->buffer.bytes = bytes;
    bool ok = take_from_pool(device, &allocation->buffer, error);
    /* Freed pieces that are each too small can be joined once their work is done. */
    if (!ok && error->code == ERROR_MEMORY)
        ok = pool_empty(device, error) && take_from_pool(device, &allocation->buffer, error);
    if (ok &&
        CALL_CUDA(error, cudaEventCreateWithFlags, &allocation->allocated,
                  cudaEventDisableTiming) &&
        CALL_CUDA(error, cudaEventRecord, allocation->allocated, stream->handle))
        return &allocation->buffer;
    allocation_free(device, allocation);
    bool lingers = error->code == ERROR_MEMORY && nccl_abort_count_lingering() > 0;
    error_prefix(error, "cannot allocate %s%s", size_text(bytes).text,
                 lingers ? " while NCCL keeps the memory of aborted communicators, which it frees "
                           "once the frozen agent on this node resumes or is killed"
                         : "");
    return NULL;
}

void pool_release(struct device *device, struct buffer *buffer)
{
    struct allocation *allocation = (struct allocation *)buffer;
    allocation->next = atomic_load(&device->pool->released);
    while (!atomic_compare_exchange_weak(&device->pool->released, &allocation->next, allocation))
        continue;
}

struct buffer *pool_scratch(struct device *device, int64_t bytes, struct error *error)
{
    struct pool *pool = device->pool;
    if (!pool->scratch || pool->scratch->bytes < bytes) {
        drop_scratch(device);
        pool->scratch = pool_allocate(device, bytes, error);
    }
    return pool->scratch;
}

bool pool_await_allocation(struct stream *stream, const struct buffer *buffer, struct error *error)
{
    return CALL_CUDA(error, cudaStreamWaitEvent, stream->handle,
                     ((const struct allocation *)buffer)->allocated, cudaEventWaitDefault);
}
