/* What all kernels share: their place in the grid, the packs of a walk, and their launch.
 *
 * The threads of a kernel never cooperate, so that the same source runs on the tests' stand-in.
 * Work that needs cooperation is done in stages, a launch for each. */
#ifndef AGENT_CUDA_KERNEL_KERNEL_CUH
#define AGENT_CUDA_KERNEL_KERNEL_CUH

#include <cublasLt.h>
#include <nccl.h>

#include "agent/cuda/kernel/number.cuh"

extern "C" {
#include "agent/cuda/kernel/launch.h"
#include "agent/cuda/kernel/walk.h"
}

template <typename T, int WIDTH> struct alignas(WIDTH > 1 ? (size_t)PACK_BYTES : sizeof(T)) pack {
    T elements[WIDTH];
};

template <typename T> constexpr int wide_width = PACK_BYTES / sizeof(T);

static inline __device__ int64_t first_item()
{
    return (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
}

static inline __device__ int64_t grid_size()
{
    return (int64_t)gridDim.x * blockDim.x;
}

/* The offset of a pack in each operand, in elements. */
struct place {
    int64_t offset[WALK_OPERANDS];
};

/* Finds pack number `item`. A dense walk has one dim, and so pays for no division. */
static inline __device__ place locate(const walk &walk, int64_t item)
{
    place at;
    for (int i = 0; i < WALK_OPERANDS; i++)
        at.offset[i] = walk.start[i];
    for (int d = walk.dims - 1; d >= 0; d--) {
        int64_t rest = d > 0 ? item / walk.extent[d] : 0;
        for (int i = 0; i < WALK_OPERANDS; i++)
            at.offset[i] += (item - rest * walk.extent[d]) * walk.stride[i][d];
        item = rest;
    }
    return at;
}

template <typename T, int WIDTH>
static __device__ pack<T, WIDTH> load(const walk &walk, int operand, int64_t offset)
{
    const T *first = (const T *)walk.data[operand] + offset;
    if constexpr (WIDTH > 1) {
        if (walk.step[operand] == 0) {
            pack<T, WIDTH> repeated;
            for (T &element : repeated.elements)
                element = *first;
            return repeated;
        }
    }
    return *(const pack<T, WIDTH> *)first;
}

/* Writes the pack whose elements `element(i)` gives. */
template <typename T, int WIDTH, typename Element>
static __device__ void store(const walk &walk, const place &at, Element element)
{
    pack<T, WIDTH> result;
    for (int i = 0; i < WIDTH; i++)
        result.elements[i] = convert<T>(element(i));
    *(pack<T, WIDTH> *)((T *)walk.data[0] + at.offset[0]) = result;
}

/* Queues a kernel on the executor's stream. `passes` estimates its cost, as the number of times
 * that each item goes to memory. */
template <typename... Arguments>
static bool launch(device *device, int64_t items, int64_t passes, error *error,
                   void (*kernel)(Arguments...), Arguments... arguments)
{
    static_assert((sizeof(Arguments) + ...) <= 4096, "more is slower to launch");
    cudaLaunchConfig_t config;
    return launch_prepare(device, (const void *)kernel, items, items * passes * PACK_BYTES, &config,
                          error) &&
           CALL_CUDA(error, cudaLaunchKernelEx, &config, kernel, arguments...);
}

#endif
