#include "agent/cuda/device/pool.h"

#include <stdlib.h>

#include "agent/cuda/device/nccl_abort.h"
#include "proto/base/arena.h"
#include "proto/base/units.h"

struct block {
    struct buffer buffer;
    /* Until the executor's stream gets here, the memory may still be an earlier buffer's. */
    cudaEvent_t allocated;
    struct block *next;
};

struct pool {
    cudaMemPool_t handle;
    /* Released by any thread, and freed by the executor's. Another thread could get its free onto
     * the stream ahead of a collective that NCCL has yet to launch. */
    _Atomic(struct block *) released;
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
static void block_free(struct device *device, struct block *block)
{
    if (block->buffer.data)
        cudaFreeAsync(block->buffer.data, device->streams[LANE_EXECUTOR].handle);
    if (block->allocated)
        cudaEventDestroy(block->allocated);
    free(block);
}

static void free_released(struct device *device)
{
    struct block *block = atomic_exchange(&device->pool->released, NULL);
    while (block) {
        struct block *next = block->next;
        block_free(device, block);
        block = next;
    }
}

static void drop_scratch(struct device *device)
{
    if (device->pool->scratch)
        block_free(device, (struct block *)device->pool->scratch);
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
    /* The pool counts a free as done once the host has synchronised, which here cannot block. */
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
    struct block *block = heap_allocate(1, sizeof *block);
    block->buffer.bytes = bytes;
    bool ok = take_from_pool(device, &block->buffer, error);
    /* Freed pieces that are each too small can be joined once their work is done. */
    if (!ok && error->code == ERROR_MEMORY)
        ok = pool_empty(device, error) && take_from_pool(device, &block->buffer, error);
    if (ok &&
        CALL_CUDA(error, cudaEventCreateWithFlags, &block->allocated, cudaEventDisableTiming) &&
        CALL_CUDA(error, cudaEventRecord, block->allocated, stream->handle))
        return &block->buffer;
    block_free(device, block);
    bool lingers = error->code == ERROR_MEMORY && nccl_abort_count_lingering() > 0;
    error_prefix(error, "cannot allocate %s%s", size_text(bytes).text,
                 lingers ? " while NCCL keeps the memory of aborted communicators, which it frees "
                           "once the frozen agent on this node resumes or is killed"
                         : "");
    return NULL;
}

void pool_release(struct device *device, struct buffer *buffer)
{
    struct block *block = (struct block *)buffer;
    block->next = atomic_load(&device->pool->released);
    while (!atomic_compare_exchange_weak(&device->pool->released, &block->next, block))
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
                     ((const struct block *)buffer)->allocated, cudaEventWaitDefault);
}
