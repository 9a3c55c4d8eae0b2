/* Gets the executor's stream ready for one of our kernels. This header is C and C++.
 *
 * CUDA loads a kernel when it is first used, and loading may wait, beyond any abort, for all that
 * the GPU is running. That could be a collective whose peer has died, so the first use of a kernel
 * waits for the stream beforehand, in a way that can be aborted. */
#ifndef AGENT_CUDA_KERNEL_LAUNCH_H
#define AGENT_CUDA_KERNEL_LAUNCH_H

#include <stdint.h>

#include "agent/cuda/device/library_errors.h"

struct device;

/* Waits until the kernel may be queued, and sizes a grid for the `items` over which it strides.
 * `bytes` is its cost, as for stream_admit(). */
bool launch_prepare(struct device *device, const void *kernel, int64_t items, int64_t bytes,
                    cudaLaunchConfig_t *config, struct error *error);
void launch_forget_kernels(struct device *device);

#endif
