/* libuv has calls for the limits, but they read no cgroup above the process's own, and in Debian 12
 * they know only version 1. */
#include "proto/process/host.h"

#include <glob.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/base/integers.h"

enum {
    PCI_VENDOR_NVIDIA = 0x10de,
    PCI_CLASS_DISPLAY = 0x03,
    MOST_CORES = 8192, /* the most that Linux can be built for */
};

/* Reads the number that follows `label` in a short file, or 0 if there is none, as with "max". */
static int64_t number_after(struct arena *arena, const char *folder, const char *name,
                            const char *label)
{
    char text[4096] = "";
    FILE *file = fopen(arena_format(arena, "%s/%s", folder, name), "re");
    if (!file)
        return 0;
    size_t size = fread(text, 1, sizeof text - 1, file);
    fclose(file);
    const char *found = memmem(text, size, label, strlen(label));
    return found ? strtoll(found + strlen(label), NULL, 0) : 0;
}

static void tighten_memory(struct cgroup_limits *limits, int64_t bytes)
{
    if (bytes > 0)
        limits->memory_bytes = min64(limits->memory_bytes, bytes);
}

static void tighten_cores(struct cgroup_limits *limits, int64_t quota, int64_t period)
{
    if (quota > 0 && period > 0)
        limits->cores = min64(limits->cores, max64(quota / period, 1));
}

/* The two versions name their files differently, so any folder can be asked for all of them. */
static void read_cgroup(struct arena *arena, const char *folder, struct cgroup_limits *limits)
{
    tighten_memory(limits, number_after(arena, folder, "memory.max", ""));
    tighten_memory(limits, number_after(arena, folder, "memory.high", ""));
    tighten_cores(limits, number_after(arena, folder, "cpu.max", ""),
                  number_after(arena, folder, "cpu.max", " "));

    tighten_memory(limits, number_after(arena, folder, "memory.limit_in_bytes", ""));
    /* This one includes the cgroups that a container cannot see. */
    tighten_memory(limits, number_after(arena, folder, "memory.stat", "hierarchical_memory_limit"));
    tighten_cores(limits, number_after(arena, folder, "cpu.cfs_quota_us", ""),
                  number_after(arena, folder, "cpu.cfs_period_us", ""));
}

static void read_hierarchy(struct arena *arena, const char *mount, char *path,
                           struct cgroup_limits *limits)
{
    /* A container may be told the host's path, though only the end of it is mounted there. */
    while (*path && access(arena_format(arena, "%s%s", mount, path), F_OK) != 0)
        path = strchrnul(path + 1, '/');
    for (char *slash = strchr(path, '\0'); slash; slash = strrchr(path, '/')) {
        *slash = '\0';
        read_cgroup(arena, arena_format(arena, "%s%s", mount, path), limits);
    }
}

struct cgroup_limits cgroup_limits_read(const char *root)
{
    struct cgroup_limits limits = {INT64_MAX, INT64_MAX};
    struct arena arena = {0};
    FILE *file = fopen(arena_format(&arena, "%s/proc/self/cgroup", root), "re");
    char *line = NULL;
    /* A line is NUMBER:CONTROLLERS:PATH. Version 2 names no controllers, and in version 1 each
     * controller's name leads to the mount of its hierarchy. */
    for (size_t room = 0; file && getline(&line, &room, file) > 0;) {
        char *path = line;
        strsep(&path, ":");
        char *controllers = strsep(&path, ":");
        for (const char *name; path && (name = strsep(&controllers, ","));)
            read_hierarchy(&arena, arena_format(&arena, "%s/sys/fs/cgroup/%s", root, name),
                           arena_format(&arena, "%.*s", (int)strcspn(path, "\n"), path), &limits);
    }
    free(line);
    if (file)
        fclose(file);
    arena_free(&arena);
    return limits;
}

int64_t host_memory_bytes(void)
{
    return min64((int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                 cgroup_limits_read("").memory_bytes);
}

int host_core_count(void)
{
    /* The kernel keeps the affinity within the cgroup's cpuset. */
    cpu_set_t cores[MOST_CORES / CPU_SETSIZE] = {0};
    sched_getaffinity(0, sizeof cores, cores);
    return (int)max64(1, min64(CPU_COUNT_S(sizeof cores, cores), cgroup_limits_read("").cores));
}

char *host_absolute_path(struct arena *arena, const char *path)
{
    char folder[PATH_MAX];
    if (*path == '/' || !getcwd(folder, sizeof folder))
        return arena_string(arena, path);
    return arena_format(arena, "%s/%s", folder[1] ? folder : "", path);
}

static bool has_gpu_on_bus(void)
{
    struct arena arena = {0};
    glob_t devices = {0};
    glob("/sys/bus/pci/devices/*", 0, NULL, &devices);
    bool found = false;
    for (size_t i = 0; i < devices.gl_pathc && !found; i++)
        found = number_after(&arena, devices.gl_pathv[i], "vendor", "") == PCI_VENDOR_NVIDIA &&
                number_after(&arena, devices.gl_pathv[i], "class", "") >> 16 == PCI_CLASS_DISPLAY;
    globfree(&devices);
    arena_free(&arena);
    return found;
}

bool host_has_gpu(void)
{
    /* The bus shows a card that has no driver. A sandbox, a Jetson and WSL show no card there. */
    return has_gpu_on_bus() || access("/dev/nvidiactl", F_OK) == 0 ||
           access("/dev/nvgpu", F_OK) == 0 || access("/usr/lib/wsl/lib/libcuda.so.1", F_OK) == 0;
}
