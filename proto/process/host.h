/* What the host lets this process use, which in a container or a unit is less than the host has. */
#ifndef PROTO_PROCESS_HOST_H
#define PROTO_PROCESS_HOST_H

#include <stdbool.h>
#include <stdint.h>

#include "proto/base/arena.h"

/* INT64_MAX stands for no limit. */
struct cgroup_limits {
    int64_t memory_bytes;
    int64_t cores; /* the CPU quota, rounded down, and at least 1 */
};

/* Reads the tightest limits on the process's cgroup and on those above it, in version 1 or 2.
 * `root` is put before /proc and /sys: it is "" except in tests. */
struct cgroup_limits cgroup_limits_read(const char *root);

/* Returns the host's memory, or the cgroup's limit if that is less. */
int64_t host_memory_bytes(void);
/* Counts the cores that the process may run on, or its cgroup's quota if that is less. */
int host_core_count(void);
/* Returns whether the host has an NVIDIA GPU at all, even one that cannot be used. */
bool host_has_gpu(void);

/* Puts the current folder before a relative path, and follows no links. If there is no current
 * folder, the path stays relative and errno says why. */
char *host_absolute_path(struct arena *arena, const char *path);

#endif
