#include "agent/cuda/kernel/launch.h"

#include <search.h>

#include "agent/cuda/device/device.h"

enum {
    WARP_THREADS = 32,
    BLOCK_THREADS = 256,
    BLOCKS_PER_MULTIPROCESSOR = 32,
};

static int compare_addresses(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

bool launch_prepare(struct device *device, const void *kernel, int64_t items, int64_t bytes,
                    cudaLaunchConfig_t *config, struct error *error)
{
    struct stream *stream = &device->streams[LANE_EXECUTOR];
    bool loaded = tfind(kernel, &device->loaded_kernels, compare_addresses);
    if (!(loaded || stream_finish(stream, error)) || !stream_admit(stream, bytes, error))
        return false;
    tsearch(kernel, &device->loaded_kernels, compare_addresses);
    /* Smaller blocks spread a little work over more multiprocessors. */
    int64_t warps = divide_up(items, (int64_t)device->multiprocessors * WARP_THREADS);
    int64_t threads = min64(warps * WARP_THREADS, BLOCK_THREADS);
    int64_t blocks = min64(divide_up(items, threads),
                           (int64_t)device->multiprocessors * BLOCKS_PER_MULTIPROCESSOR);
    *config = (cudaLaunchConfig_t){
        .gridDim = {(unsigned)blocks, 1, 1},
        .blockDim = {(unsigned)threads, 1, 1},
        .stream = stream->handle,
    };
    return true;
}

static void keep(void *kernel)
{
    (void)kernel;
}

void launch_forget_kernels(struct device *device)
{
    tdestroy(device->loaded_kernels, keep);
}
