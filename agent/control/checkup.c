#include "agent/control/checkup.h"

#include <errno.h>
#include <glob.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/statvfs.h>

#include "proto/base/units.h"
#include "proto/process/host.h"

enum {
    /* This is half of the 1 GiB that NCCL's guide gives a container, since running ranks use some.
     */
    NCCL_SHARED_BYTES = 512 << 20,
    LEAST_DESCRIPTORS = 1024,
};

struct examination {
    struct arena *arena;
    const struct options *options;
    Wire__Done *done;
};

static Wire__Finding *find(struct examination *examination, const char *check, const char *text)
{
    Wire__Done *done = examination->done;
    Wire__Finding *finding = WIRE_NEW(examination->arena, wire__finding);
    finding->check = arena_string(examination->arena, check);
    finding->text = arena_string(examination->arena, text);
    *ARENA_APPEND(examination->arena, done->findings, done->n_findings) = finding;
    return finding;
}

static void warn(Wire__Finding *finding, const char *fix)
{
    finding->severity = WIRE__FINDING__SEVERITY__WARNING;
    finding->fix = (char *)fix;
}

static void object(Wire__Finding *finding, const char *fix)
{
    finding->severity = WIRE__FINDING__SEVERITY__PROBLEM;
    finding->fix = (char *)fix;
}

static void check_resources(struct examination *examination)
{
    const struct options *options = examination->options;
    int64_t memory = host_memory_bytes();
    int cores = host_core_count();
    Wire__Finding *finding =
        find(examination, "resources",
             arena_format(examination->arena, "the host lets the agent use %s and %d core%s",
                          size_text(memory).text, cores, cores == 1 ? "" : "s"));
    if (strcmp(options->backend, "cpu") != 0)
        return;
    if (options->memory > memory)
        warn(finding, "--memory is more than that, so the kernel may kill the agent: lower it");
    else if (options->threads > cores)
        warn(finding, "--threads is more than that, so they wait for each other: lower it");
}

static void check_shared_memory(struct examination *examination)
{
    struct arena *arena = examination->arena;
    struct statvfs status;
    int64_t available =
        statvfs("/dev/shm", &status) == 0 ? (int64_t)(status.f_bavail * status.f_frsize) : 0;
    /* On the CPU, UCX shares System V memory, which does not come out of /dev/shm. */
    bool needed = strcmp(examination->options->backend, "cuda") == 0;
    const char *need = needed
                           ? arena_format(arena, "NCCL needs %s", size_text(NCCL_SHARED_BYTES).text)
                           : "the CPU back end needs none";
    Wire__Finding *finding =
        find(examination, "shm",
             arena_format(arena, "/dev/shm has %s free; %s", size_text(available).text, need));
    if (needed && available < NCCL_SHARED_BYTES)
        object(finding, "give /dev/shm 1 GiB or more: `docker run --shm-size=1g`, or `mount -o "
                        "remount,size=1G /dev/shm`");
}

static bool has_rdma(void)
{
    glob_t devices;
    bool found = glob("/dev/infiniband/uverbs*", 0, NULL, &devices) == 0;
    globfree(&devices);
    return found;
}

static void check_locked_memory(struct examination *examination)
{
    struct rlimit limit;
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (limit.rlim_cur == RLIM_INFINITY) {
        find(examination, "memlock", "locked memory is unlimited");
        return;
    }
    bool rdma = has_rdma();
    Wire__Finding *finding =
        find(examination, "memlock",
             arena_format(examination->arena, "locked memory is limited to %s; %s",
                          size_text((int64_t)limit.rlim_cur).text,
                          rdma ? "this host's RDMA devices need it unlimited"
                               : "only RDMA needs more, and this host has none"));
    if (rdma)
        warn(finding, "set LimitMEMLOCK=infinity in the agent's unit, `ulimit -l unlimited`, or "
                      "`docker run --ulimit memlock=-1`");
}

static void check_descriptors(struct examination *examination)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    Wire__Finding *finding = find(examination, "descriptors",
                                  arena_format(examination->arena, "%llu files may be open",
                                               (unsigned long long)limit.rlim_cur));
    if (limit.rlim_cur < LEAST_DESCRIPTORS)
        warn(finding, "each peer and client takes some: set LimitNOFILE=65536 in the agent's "
                      "unit, or `ulimit -n 65536`");
}

static void check_named_interface(struct examination *examination, const struct ifaddrs *all,
                                  const char *candidates)
{
    const char *name = examination->options->interface, *state = "does not exist";
    bool usable = false;
    for (const struct ifaddrs *item = all; item && !usable; item = item->ifa_next) {
        if (strcmp(item->ifa_name, name) != 0)
            continue;
        int family = item->ifa_addr ? item->ifa_addr->sa_family : AF_UNSPEC;
        bool up = item->ifa_flags & IFF_RUNNING;
        usable = up && (family == AF_INET || family == AF_INET6);
        state = usable ? "is up" : up ? "has no address" : "is down";
    }
    Wire__Finding *finding =
        find(examination, "interfaces", arena_format(examination->arena, "%s %s", name, state));
    if (!usable)
        object(finding, arena_format(examination->arena,
                                     "bring it up, or name another with --interface (up now: %s)",
                                     candidates));
}

static void check_interfaces(struct examination *examination)
{
    struct arena *arena = examination->arena;
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0) {
        warn(find(examination, "interfaces",
                  arena_format(arena, "they cannot be listed: %s", strerror(errno))),
             "allow AF_NETLINK sockets in the agent's unit or container");
        return;
    }
    const char *candidates = "lo", *last = "";
    int count = 0;
    for (const struct ifaddrs *item = all; item; item = item->ifa_next) {
        if (!item->ifa_addr || item->ifa_addr->sa_family != AF_INET ||
            (item->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) != IFF_RUNNING ||
            strcmp(item->ifa_name, last) == 0)
            continue;
        last = item->ifa_name;
        candidates = count++ ? arena_format(arena, "%s, %s", candidates, last) : last;
    }
    /* Without TCP the interface is always named. */
    if (examination->options->interface)
        check_named_interface(examination, all, candidates);
    else if (count > 1)
        warn(find(examination, "interfaces",
                  arena_format(arena, "any of %s may be chosen for traffic between ranks",
                               candidates)),
             "name the one that reaches the other nodes with --interface");
    else
        find(examination, "interfaces", arena_format(arena, "%s is up", candidates));
    freeifaddrs(all);
}

void checkup_examine(struct arena *arena, const struct options *options,
                     const struct device_facts *facts, Wire__Done *done)
{
    struct examination examination = {arena, options, done};
    if (*facts->driver)
        find(&examination, "driver", facts->driver);
    find(&examination, "libraries", facts->libraries);
    if (*facts->identity)
        find(&examination, "gpu", facts->identity);
    check_resources(&examination);
    check_shared_memory(&examination);
    check_locked_memory(&examination);
    check_descriptors(&examination);
    check_interfaces(&examination);
}
