#include "agent/cuda/device/host_copy.h"

#include <stdlib.h>
#include <string.h>

#include "agent/cuda/device/pool.h"
#include "proto/base/arena.h"

enum {
    SLOT_COUNT = 8,
    SLOT_BYTES = 1 << 20,
};

struct ring {
    char *slots;
    cudaEvent_t copied[SLOT_COUNT];
    int next;
};

bool ring_open(struct ring **result, struct error *error)
{
    struct ring *ring = *result = heap_allocate(1, sizeof *ring);
    bool ok = CALL_CUDA(error, cudaHostAlloc, (void **)&ring->slots, SLOT_COUNT * SLOT_BYTES,
                        cudaHostAllocDefault);
    for (int i = 0; i < SLOT_COUNT && ok; i++)
        ok = CALL_CUDA(error, cudaEventCreateWithFlags, &ring->copied[i], cudaEventDisableTiming);
    return ok;
}

void ring_close(struct ring *ring)
{
    if (!ring)
        return;
    for (int i = 0; i < SLOT_COUNT && ring->copied[i]; i++)
        cudaEventDestroy(ring->copied[i]);
    if (ring->slots)
        cudaFreeHost(ring->slots);
    free(ring);
}

static bool begin_copy(struct device *device, enum lane lane, const struct buffer *buffer,
                       struct error *error)
{
    return device_enter(device, error) &&
           (lane == LANE_EXECUTOR || pool_await_allocation(&device->streams[lane], buffer, error));
}

bool host_copy_write(struct device *device, enum lane lane, struct buffer *buffer, int64_t offset,
                     const void *host, int64_t bytes, struct error *error)
{
    struct stream *stream = &device->streams[lane];
    struct ring *ring = device->rings[lane];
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

/* The GPU fills slots up to a whole ring ahead of the host, which empties them. The stream's order
 * keeps the GPU from a slot that an earlier write still needs. */
bool host_copy_read(struct device *device, enum lane lane, const struct buffer *buffer,
                    int64_t offset, void *host, int64_t bytes, struct error *error)
{
    struct stream *stream = &device->streams[lane];
    struct ring *ring = device->rings[lane];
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
