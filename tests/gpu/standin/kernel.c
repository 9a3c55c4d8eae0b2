#include "tests/gpu/standin/kernel.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "tests/gpu/standin/memory.h"
#include "tests/gpu/standin/stream.h"

/* These limits hold for every compute capability that CUDA 13 supports. */
enum {
    MAX_BLOCK_THREADS = 1024,
    MAX_BLOCK_DEPTH = 64,
    MAX_GRID_HEIGHT = 65535,
    MAX_ARGUMENT_BYTES = 32764,
};

/* Heaps and stacks lie above this, and sizes and strides below. */
static const uintptr_t lowest_host_pointer = 0x500000000000;

struct kernel_work {
    struct work work;
    int device;
    dim3 grid, block;
    standin_kernel kernel;
    void (*call)(standin_kernel kernel, void *arguments);
    size_t word_count;
    alignas(16) char *words[];
};

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

/* Threads and blocks run backwards, since CUDA promises no order. */
static void run_block(struct kernel_work *launch)
{
    for (threadIdx.z = blockDim.z; threadIdx.z-- > 0;)
        for (threadIdx.y = blockDim.y; threadIdx.y-- > 0;)
            for (threadIdx.x = blockDim.x; threadIdx.x-- > 0;)
                launch->call(launch->kernel, launch->words);
}

static void run_grid(struct kernel_work *launch)
{
    gridDim = launch->grid;
    blockDim = launch->block;
    memory_set_in_kernel(true);
    for (blockIdx.z = gridDim.z; blockIdx.z-- > 0;)
        for (blockIdx.y = gridDim.y; blockIdx.y-- > 0;)
            for (blockIdx.x = gridDim.x; blockIdx.x-- > 0;)
                run_block(launch);
    memory_set_in_kernel(false);
}

static bool run_kernel(struct work *work)
{
    struct kernel_work *launch = (struct kernel_work *)work;
    if (!runtime_survives_kernel())
        return false;
    struct block **opened = standin_allocate(launch->word_count * sizeof *opened);
    size_t count = 0;
    for (size_t i = 0; i < launch->word_count; i++) {
        struct block *block = block_find(launch->words[i]);
        bool wanted = block && block->state == BLOCK_LIVE;
        for (size_t j = 0; j < count; j++)
            wanted &= opened[j] != block;
        if (wanted) {
            memory_open("a kernel", launch->device, block->data, block->bytes);
            opened[count++] = block;
        }
    }
    run_grid(launch);
    for (size_t i = 0; i < count; i++) {
        memory_check_margins(opened[i]);
        memory_close(opened[i]->data, opened[i]->bytes);
    }
    free(opened);
    return true;
}

static bool fits(dim3 extent, unsigned width, unsigned height, unsigned depth)
{
    return extent.x - 1 < width && extent.y - 1 < height && extent.z - 1 < depth;
}

static void check_limits(const cudaLaunchConfig_t *config, size_t argument_bytes)
{
    dim3 grid = config->gridDim, block = config->blockDim;
    if (!fits(grid, INT32_MAX, MAX_GRID_HEIGHT, MAX_GRID_HEIGHT))
        violation("launch", "a grid cannot be %u x %u x %u", grid.x, grid.y, grid.z);
    if (!fits(block, MAX_BLOCK_THREADS, MAX_BLOCK_THREADS, MAX_BLOCK_DEPTH) ||
        block.x * block.y * block.z > MAX_BLOCK_THREADS)
        violation("launch", "a block cannot be %u x %u x %u", block.x, block.y, block.z);
    if (argument_bytes > MAX_ARGUMENT_BYTES)
        violation("launch", "a kernel cannot take %zu bytes of arguments", argument_bytes);
    if (config->dynamicSmemBytes || config->numAttrs)
        violation("not modelled", "shared memory and launch attributes");
}

/* Whether a word points to ordinary host memory. That must be readable and not merely mapped,
 * because sanitizers reserve terabytes, which a random integer can hit. */
static bool is_pageable(char *word)
{
    char byte;
    return (uintptr_t)word >= lowest_host_pointer && !block_find(word) &&
           process_vm_readv(getpid(), &(struct iovec){&byte, 1}, 1, &(struct iovec){word, 1}, 1,
                            0) == 1;
}

cudaError_t standin_launch(const cudaLaunchConfig_t *config, standin_kernel kernel,
                           void (*call)(standin_kernel kernel, void *arguments),
                           const void *arguments, size_t bytes)
{
    cudaError_t status = runtime_enter();
    if (status != cudaSuccess)
        return runtime_leave(status);
    check_limits(config, bytes);
    cudaStream_t stream = stream_for_kernel("a kernel", config->stream);
    struct kernel_work *launch = standin_allocate(sizeof *launch + bytes);
    *launch = (struct kernel_work){.work = {run_kernel},
                                   .device = stream->device,
                                   .grid = config->gridDim,
                                   .block = config->blockDim,
                                   .kernel = kernel,
                                   .call = call,
                                   .word_count = bytes / sizeof *launch->words};
    memcpy(launch->words, arguments, bytes);
    for (size_t i = 0; i < launch->word_count; i++)
        if (is_pageable(launch->words[i]))
            violation("device access", "byte %zu of a kernel's arguments is pageable host memory",
                      i * sizeof *launch->words);
    stream_push(stream, &launch->work);
    return runtime_leave(cudaSuccess);
}
