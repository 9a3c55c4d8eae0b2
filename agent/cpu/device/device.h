/* The CPU as a device: the state that all primitives share, and the threads among which they divide
 * their tasks. agent/cpu/backend.c creates and owns everything that the struct points to. */
#ifndef AGENT_CPU_DEVICE_DEVICE_H
#define AGENT_CPU_DEVICE_DEVICE_H

#include "agent/backend.h"

struct device {
    const struct abort_signal *abort;
    const struct loops *loops;
    struct pool *pool;
    int threads;
    struct workspace *workspaces; /* GEMM's memory, one for each thread */
    struct registers *registers;  /* the memory of formulas, one for each thread */
    struct transport *transport;
};

static inline bool device_is_aborted(const struct device *device)
{
    return atomic_load(&device->abort->raised);
}

/* Fails with ERROR_CANCELLED once the abort signal is raised. */
static inline bool device_may_continue(const struct device *device, struct error *error)
{
    return !device_is_aborted(device) || fail(error, ERROR_CANCELLED, "aborted");
}

/* Does task number `index`. `thread` is less than what device_threads_for() returns. */
typedef void device_task(const void *context, int64_t index, int thread);
/* How many threads will share `tasks` tasks that cover `elements` elements in all. */
int device_threads_for(const struct device *device, int64_t tasks, int64_t elements);
/* Runs each task on some thread. This fails only after an abort, and always does then, so a long
 * task may simply return when it sees one. */
bool device_share(const struct device *device, int64_t tasks, int64_t elements, device_task *task,
                  const void *context, struct error *error);

#endif
