/* Kernels as host functions. A C++ compiler that is given this header first (-include) compiles a
 * .cu file whose threads do not cooperate: no shared memory, barriers or warp intrinsics.
 *
 * A kernel reaches the allocations that its arguments point into. Pointers are recognised by
 * value, so no element of an argument may be left uninitialised. */
#ifndef TESTS_GPU_STANDIN_KERNEL_H
#define TESTS_GPU_STANDIN_KERNEL_H

#include <cuda_runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

typedef void (*standin_kernel)(void);

/* Queues a kernel with a copy of its arguments. Later, `call` runs once for each thread of the
 * grid. */
cudaError_t standin_launch(const cudaLaunchConfig_t *config, standin_kernel kernel,
                           void (*call)(standin_kernel kernel, void *arguments),
                           const void *arguments, size_t bytes);

#ifdef __cplusplus
}

template <typename... Parameters> struct standin_launcher {
    static cudaError_t launch(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                              Parameters... values)
    {
        auto arguments = [values...](standin_kernel erased) mutable {
            reinterpret_cast<void (*)(Parameters...)>(erased)(values...);
        };
        using Arguments = decltype(arguments);
        static_assert(__is_trivially_copyable(Arguments), "arguments are copied as bytes");
        static_assert(alignof(Arguments) <= 16, "the copy is aligned to 16 bytes");
        static_assert(
            ((sizeof(Parameters) <= 512 || __has_unique_object_representations(Parameters)) && ...),
            "GCC 12 clears the wrong bytes if a large array of structs is near padding");
#if __has_builtin(__builtin_clear_padding)
        __builtin_clear_padding(&arguments);
#endif
        auto call = [](standin_kernel erased, void *copy) {
            (*static_cast<Arguments *>(copy))(erased);
        };
        return standin_launch(config, reinterpret_cast<standin_kernel>(kernel), call, &arguments,
                              sizeof arguments);
    }
};

template <typename... Parameters, typename... Values>
cudaError_t standin_launch_typed(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                                 Values &&...values)
{
    return standin_launcher<Parameters...>::launch(config, kernel, values...);
}

/* NVIDIA's template drops the arguments' sizes, which its runtime reads from the device code. */
#define cudaLaunchKernelEx standin_launch_typed
#endif

#endif
