#include "agent/cpu/device/device.h"

#include <omp.h>

enum {
    /* Fewer elements than this do not pay for waking another thread. */
    ELEMENTS_FOR_A_THREAD = 1 << 16
};

int device_threads_for(const struct device *device, int64_t tasks, int64_t elements)
{
    return (int)max64(1, min64(min64(device->threads, tasks), elements / ELEMENTS_FOR_A_THREAD));
}

static void run_range(const struct device *device, int64_t first, int64_t end, device_task *task,
                      const void *context, int thread)
{
    for (int64_t index = first; index < end && !device_is_aborted(device); index++)
        task(context, index, thread);
}

bool device_share(const struct device *device, int64_t tasks, int64_t elements, device_task *task,
                  const void *context, struct error *error)
{
    int threads = device_threads_for(device, tasks, elements);
    if (threads == 1) {
        run_range(device, 0, tasks, task, context, 0);
    } else {
#pragma omp parallel num_threads(threads)
        {
            int thread = omp_get_thread_num(), team = omp_get_num_threads();
            run_range(device, tasks * thread / team, tasks * (thread + 1) / team, task, context,
                      thread);
        }
    }
    return device_may_continue(device, error);
}
