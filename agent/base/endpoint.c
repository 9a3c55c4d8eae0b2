#include "agent/base/endpoint.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <libgen.h>
#include <limits.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "proto/base/hash.h"
#include "proto/process/host.h"

static const char *absolute_ipc(struct arena *arena, const char *path)
{
    return arena_format(arena, "ipc://%s", host_absolute_path(arena, path));
}

/* The name is short, since a socket's path must be. It is the same after a restart, so the agent
 * takes over the socket that a crash has left. */
static const char *default_ipc_path(struct arena *arena, const struct options *options)
{
    const char *folder = getenv("RUNTIME_DIRECTORY");
    if (!folder || !*folder)
        folder = dirname(arena_string(arena, wire_ipc_path(options->daemon)));
    else
        folder = arena_format(arena, "%.*s", (int)strcspn(folder, ":"), folder);
    uint64_t hash = hash_add(HASH_START, options->name, strlen(options->name) + 1);
    hash = hash_add(hash, options->daemon, strlen(options->daemon));
    return arena_format(arena, "%s/%08x.sock", folder, (unsigned)(hash ^ hash >> 32));
}

/* Connecting a datagram socket picks the route, and sends nothing. */
static const char *address_toward(struct arena *arena, const char *endpoint, struct error *error)
{
    char *host = arena_string(arena, endpoint + strlen("tcp://"));
    *strrchr(host, ':') = '\0';
    struct addrinfo wanted = {.ai_family = AF_INET, .ai_socktype = SOCK_DGRAM}, *found;
    int status = getaddrinfo(host, NULL, &wanted, &found);
    if (status != 0) {
        error_set(error, ERROR_UNREACHABLE, "cannot find the IPv4 address of %s: %s", endpoint,
                  gai_strerror(status));
        return NULL;
    }
    struct sockaddr_in local = {0};
    int probe = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool ok =
        (probe >= 0 && connect(probe, found->ai_addr, found->ai_addrlen) == 0 &&
         getsockname(probe, (struct sockaddr *)&local, &(socklen_t){sizeof local}) == 0) ||
        fail(error, ERROR_UNREACHABLE, "there is no route to %s: %s", endpoint, strerror(errno));
    close(probe);
    freeaddrinfo(found);
    char *text = arena_allocate(arena, 1, INET_ADDRSTRLEN);
    return ok ? inet_ntop(AF_INET, &local.sin_addr, text, INET_ADDRSTRLEN) : NULL;
}

const char *endpoint_to_bind(struct arena *arena, const struct options *options,
                             struct error *error)
{
    const char *path = wire_ipc_path(options->listen ? options->listen : options->daemon);
    if (path) {
        const char *endpoint =
            absolute_ipc(arena, options->listen ? path : default_ipc_path(arena, options));
        return wire_check_endpoint(endpoint, &options->access, error) ? endpoint : NULL;
    }
    if (options->listen)
        return options->listen;
    const char *address = address_toward(arena, options->daemon, error);
    return address ? arena_format(arena, "tcp://%s:*", address) : NULL;
}

const char *endpoint_to_advertise(struct arena *arena, const struct options *options,
                                  const char *bound, struct error *error)
{
    static const char anywhere[] = "tcp://0.0.0.0:";
    const char *host = options->advertise;
    struct utsname machine;
    if (!host && strncmp(bound, anywhere, strlen(anywhere)) != 0)
        return arena_string(arena, bound);
    if (!host && wire_ipc_path(options->daemon)) {
        uname(&machine);
        host = machine.nodename;
    }
    if (!host)
        host = address_toward(arena, options->daemon, error);
    return host ? arena_format(arena, "tcp://%s%s", host, strrchr(bound, ':')) : NULL;
}

static const char *interface_holding(struct arena *arena, const char *address)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0)
        return NULL;
    const char *name = NULL;
    for (const struct ifaddrs *item = all; item && !name; item = item->ifa_next) {
        const struct sockaddr_in *held = (const struct sockaddr_in *)item->ifa_addr;
        /* A second address may have a label, as in eth0:1. */
        if (held && held->sin_family == AF_INET && held->sin_addr.s_addr == inet_addr(address))
            name = arena_format(arena, "%.*s", (int)strcspn(item->ifa_name, ":"), item->ifa_name);
    }
    freeifaddrs(all);
    return name;
}

bool endpoint_interface(struct arena *arena, const struct options *options, const char **interface,
                        struct error *error)
{
    const char *own = options->listen && !wire_ipc_path(options->listen) ? options->listen : NULL;
    *interface = !own && wire_ipc_path(options->daemon) ? "lo" : NULL;
    /* NCCL avoids loopback and Docker's bridge, and prefers InfiniBand. UCX would use them all. */
    if (*interface || strcmp(options->backend, "cpu") != 0)
        return true;
    const char *toward = options->daemon;
    if (options->advertise)
        toward = arena_format(arena, "tcp://%s:", options->advertise);
    else if (own && !strstr(own, "//*:") && !strstr(own, "//0.0.0.0:"))
        toward = own;
    const char *address = wire_ipc_path(toward) ? NULL : address_toward(arena, toward, error);
    *interface = address ? interface_holding(arena, address) : NULL;
    /* Only an unreachable daemon is a failure. An advertised name need only be known to clients,
     * and a wrong --listen is reported when the socket is bound. */
    return address || toward != options->daemon || wire_ipc_path(toward);
}
