/* The CPU as a device, and the primitives that compute on it. agent/backend.h defines each. */
#ifndef AGENT_CPU_DEVICE_H
#define AGENT_CPU_DEVICE_H

#include "agent/backend.h"

struct device {
    const struct abort_signal *abort;
    const struct loops *loops;
    struct pool *pool;
    int threads;
    struct workspace *workspaces; /* for GEMM, one for each thread */
    struct transport *transport;
};

/* False, with ERROR_CANCELLED, once the abort signal is raised. */
static inline bool device_may_continue(const struct device *device, struct error *error)
{
    return !atomic_load(&device->abort->raised) || fail(error, ERROR_CANCELLED, "aborted");
}

bool device_copy(struct device *device, const struct operand *target, const struct operand *source,
                 struct error *error);
bool device_map(struct device *device, const struct map *map, struct error *error);
bool device_reduce(struct device *device, enum reduction reduction, const struct operand *target,
                   const struct operand *source, struct error *error);
bool device_fill(struct device *device, const struct fill *fill, struct error *error);
bool device_gemm(struct device *device, const struct gemm *gemm, struct error *error);
bool device_communicate(struct device *device, const struct transfer *transfers, size_t count,
                        struct error *error);

/* NULL if there is no memory. */
struct workspace *workspaces_create(int count);
/* Frees what they have cached; they stay usable. */
void workspaces_trim(struct workspace *workspaces, int count);

#endif
