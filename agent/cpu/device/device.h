/* The CPU as a device, and the primitives that compute on it. agent/backend.h defines each. */
#ifndef AGENT_CPU_DEVICE_DEVICE_H
#define AGENT_CPU_DEVICE_DEVICE_H

#include "agent/backend.h"

struct device {
    const struct abort_signal *abort;
    const struct loops *loops;
    struct pool *pool;
    int threads;
    struct workspace *workspaces; /* for GEMM, one for each thread */
    struct registers *registers;  /* for formulas, likewise */
    struct transport *transport;
};

/* False, with ERROR_CANCELLED, once the abort signal is raised. */
static inline bool device_may_continue(const struct device *device, struct error *error)
{
    return !atomic_load(&device->abort->raised) || fail(error, ERROR_CANCELLED, "aborted");
}

/* `thread` is below what device_threads_for() gives. */
typedef void device_task(const void *context, int64_t index, int thread);
/* For tasks that have so many elements to work on in all. */
int device_threads_for(const struct device *device, int64_t tasks, int64_t elements);
/* Runs each task on some thread. Fails only when aborted, so a long task may just return then. */
bool device_share(const struct device *device, int64_t tasks, int64_t elements, device_task *task,
                  const void *context, struct error *error);

bool device_copy(struct device *device, const struct operand *target, const struct operand *source,
                 struct error *error);
bool device_reduce(struct device *device, enum reduction reduction, const struct operand *target,
                   const struct operand *source, struct error *error);
bool device_formula(struct device *device, const struct formula *formula, struct error *error);
bool device_take(struct device *device, const struct indexing *indexing, struct error *error);
bool device_spread(struct device *device, const struct indexing *indexing, struct error *error);
bool device_select(struct device *device, const struct selection *selection, struct error *error);
bool device_fill(struct device *device, const struct fill *fill, struct error *error);
bool device_gemm(struct device *device, const struct gemm *gemm, struct error *error);
bool device_communicate(struct device *device, const struct transfer *transfers, size_t count,
                        struct error *error);

/* NULL if there is no memory. Both are for free(). */
struct registers *registers_create(int count);
struct workspace *workspaces_create(int count);
/* Frees what they have cached; they stay usable. */
void workspaces_trim(struct workspace *workspaces, int count);

#endif
