/* Buffers from a stream-ordered pool, and the way between them and the host.
 *
 * A copy to or from ordinary host memory may block until the stream reaches it, so all of them go
 * through a ring of pinned slots, one ring for each lane. */
#include <stdlib.h>
#include <string.h>

#include "agent/cuda/device/device.h"
#include "agent/cuda/device/nccl_abort.h"
#include "proto/base/arena.h"
#include "proto/base/units.h"

enum {
    SLOT_COUNT = 8,
    SLOT_BYTES = 1 << 20,
};

struct block {
    struct buffer buffer;
    /* Until the executor's stream gets here, the memory may still be an earlier buffer's. */
    cudaEvent_t allocated;
    struct block *next;
};

struct ring {
    char *slots;
    cudaEvent_t copied[SLOT_COUNT];
    int next;
};

struct memory {
    cudaMemPool_t pool;
    /* Released by any thread, and freed by the executor's. Another thread could get its free onto
     * the stream ahead of a collective that NCCL has yet to launch. */
    _Atomic(struct block *) released;
    struct buffer *scratch;
    struct ring rings[LANE_COUNT];
};

static bool ring_open(struct ring *ring, struct error *error)
{
    bool ok = CALL_CUDA(error, cudaHostAlloc, (void **)&ring->slots, SLOT_COUNT * SLOT_BYTES,
                        cudaHostAllocDefault);
    for (int i = 0; i < SLOT_COUNT && ok; i++)
        ok = CALL_CUDA(error, cudaEventCreateWithFlags, &ring->copied[i], cudaEventDisableTiming);
    return ok;
}

static void ring_close(struct ring *ring)
{
    for (int i = 0; i < SLOT_COUNT && ring->copied[i]; i++)
        cudaEventDestroy(ring->copied[i]);
    if (ring->slots)
        cudaFreeHost(ring->slots);
}

bool memory_open(struct device *device, struct error *error)
{
    struct memory *memory = device->memory = heap_allocate(1, sizeof *memory);
    struct cudaMemPoolProps properties = {
        .allocType = cudaMemAllocationTypePinned,
        .location = {.type = cudaMemLocationTypeDevice, .id = device->index},
    };
    uint64_t keep_everything = UINT64_MAX;
    return CALL_CUDA(error, cudaMemPoolCreate, &memory->pool, &properties) &&
           CALL_CUDA(error, cudaMemPoolSetAttribute, memory->pool, cudaMemPoolAttrReleaseThreshold,
                     &keep_everything) &&
           ring_open(&memory->rings[LANE_EXECUTOR], error) &&
           ring_open(&memory->rings[LANE_TRANSFER], error);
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
    struct block *block = atomic_exchange(&device->memory->released, NULL);
    while (block) {
        struct block *next = block->next;
        block_free(device, block);
        block = next;
    }
}

static void drop_scratch(struct device *device)
{
    if (device->memory->scratch)
        block_free(device, (struct block *)device->memory->scratch);
    device->memory->scratch = NULL;
}

void memory_close(struct device *device)
{
    struct memory *memory = device->memory;
    if (!memory)
        return;
    drop_scratch(device);
    free_released(device);
    if (memory->pool)
        cudaMemPoolDestroy(memory->pool);
    for (int lane = 0; lane < LANE_COUNT; lane++)
        ring_close(&memory->rings[lane]);
    free(memory);
}

bool memory_empty_pool(struct device *device, struct error *error)
{
    struct stream *stream = &device->streams[LANE_EXECUTOR];
    if (!device_enter(device, error))
        return false;
    drop_scratch(device);
    free_released(device);
    /* The pool counts a free as done once the host has synchronised, which here cannot block. */
    return stream_finish(stream, error) &&
           CALL_CUDA(error, cudaStreamSynchronize, stream->handle) &&
           CALL_CUDA(error, cudaMemPoolTrimTo, device->memory->pool, 0);
}

void memory_trim(struct device *device)
{
    struct error ignored;
    memory_empty_pool(device, &ignored);
}

static bool take_from_pool(struct device *device, struct buffer *buffer, struct error *error)
{
    void *data = NULL;
    if (!CALL_CUDA(error, cudaMallocFromPoolAsync, &data, (size_t)max64(buffer->bytes, 1),
                   device->memory->pool, device->streams[LANE_EXECUTOR].handle))
        return false;
    buffer->data = data;
    return true;
}

struct buffer *memory_allocate(struct device *device, int64_t bytes, struct error *error)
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
        ok = memory_empty_pool(device, error) && take_from_pool(device, &block->buffer, error);
    if (ok &&
        CALL_CUDA(error, cudaEventCreateWithFlags, &block->allocated, cudaEventDisableTiming) &&
        CALL_CUDA(error, cudaEventRecord, block->allocated, stream->handle))
        return &block->buffer;
    block_free(device, block);
    bool lingers = error->code == ERROR_MEMORY && abort_count_lingering() > 0;
    error_prefix(error, "cannot allocate %s%s", size_text(bytes).text,
                 lingers ? " while NCCL keeps the memory of aborted communicators, which it frees "
                           "once the frozen agent on this node resumes or is killed"
                         : "");
    return NULL;
}

void memory_release(struct device *device, struct buffer *buffer)
{
    struct block *block = (struct block *)buffer;
    block->next = atomic_load(&device->memory->released);
    while (!atomic_compare_exchange_weak(&device->memory->released, &block->next, block))
        continue;
}

struct buffer *memory_scratch(struct device *device, int64_t bytes, struct error *error)
{
    struct memory *memory = device->memory;
    if (!memory->scratch || memory->scratch->bytes < bytes) {
        drop_scratch(device);
        memory->scratch = memory_allocate(device, bytes, error);
    }
    return memory->scratch;
}

static bool begin_copy(struct device *device, enum lane lane, const struct buffer *buffer,
                       struct error *error)
{
    return device_enter(device, error) &&
           (lane == LANE_EXECUTOR ||
            CALL_CUDA(error, cudaStreamWaitEvent, device->streams[lane].handle,
                      ((const struct block *)buffer)->allocated, cudaEventWaitDefault));
}

bool memory_write(struct device *device, enum lane lane, struct buffer *buffer, int64_t offset,
                  const void *host, int64_t bytes, struct error *error)
{
    struct stream *stream = &device->streams[lane];
    struct ring *ring = &device->memory->rings[lane];
    if (!begin_copy(device, lane, buffer, error))
        return false;
    for (int64_t done = 0; done < bytes; done += SLOT_BYTES) {
        size_t size = (size_t)min64(bytes - done, SLOT_BYTES);
        char *slot = ring->slots + ring->next * (int64_t)SLOT_BYTES;
        cudaEvent_t copied = ring->copied[ring->next];
        ring->next = (ring->next + 1) % SLOT_COUNT;
        if (!stream_await_event(stream, copied, error))
            return false;
        memcpy(slot, (const char *)host + done, size);
        if (!CALL_CUDA(error, cudaMemcpyAsync, buffer->data + offset + done, slot, size,
                       cudaMemcpyHostToDevice, stream->handle) ||
            !CALL_CUDA(error, cudaEventRecord, copied, stream->handle))
            return false;
    }
    return lane == LANE_EXECUTOR || stream_finish(stream, error);
}

/* The GPU fills slots up to a ring ahead of the host emptying them. The stream's order keeps it
 * from a slot that an earlier write still needs. */
bool memory_read(struct device *device, enum lane lane, const struct buffer *buffer, int64_t offset,
                 void *host, int64_t bytes, struct error *error)
{
    struct stream *stream = &device->streams[lane];
    struct ring *ring = &device->memory->rings[lane];
    if (!begin_copy(device, lane, buffer, error))
        return false;
    for (int64_t asked = 0, done = 0; done < bytes; done += SLOT_BYTES) {
        for (; asked < min64(bytes, done + SLOT_COUNT * SLOT_BYTES); asked += SLOT_BYTES) {
            int64_t slot = asked / SLOT_BYTES % SLOT_COUNT;
            if (!CALL_CUDA(error, cudaMemcpyAsync, ring->slots + slot * SLOT_BYTES,
                           buffer->data + offset + asked, (size_t)min64(bytes - asked, SLOT_BYTES),
                           cudaMemcpyDeviceToHost, stream->handle) ||
                !CALL_CUDA(error, cudaEventRecord, ring->copied[slot], stream->handle))
                return false;
        }
        int64_t slot = done / SLOT_BYTES % SLOT_COUNT;
        if (!stream_await_event(stream, ring->copied[slot], error))
            return false;
        memcpy((char *)host + done, ring->slots + slot * SLOT_BYTES,
               (size_t)min64(bytes - done, SLOT_BYTES));
    }
    return true;
}
