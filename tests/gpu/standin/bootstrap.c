#include "tests/gpu/standin/bootstrap.h"

#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <utlist.h>

enum {
    ID_MAGIC = 0x6e63636c
};

struct address {
    socklen_t bytes;
    union {
        struct sockaddr any;
        /* The kernel picks a name of five characters. */
        char room[32];
    };
};

struct unique_id {
    uint32_t magic;
    uint64_t serial;
    struct address root;
};

struct member {
    uint64_t serial;
    int rank, size, device;
    pid_t process;
    char host[128];
    struct address address;
};

/* The root's record of one ID. */
struct meeting {
    uint64_t serial;
    int size, arrived;
    struct member *members;
    int *sockets;
    struct meeting *next;
};

struct bootstrap {
    int rank, size, root, listener;
    bool introduced;
    struct link **links;
    struct member members[];
};

static struct {
    pid_t process;
    int listener;
    struct unique_id last_id;
    struct meeting *meetings; /* only the root's thread touches these */
} root;

static int listen_anywhere(int type, struct address *address)
{
    int listener = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
    *address = (struct address){.bytes = sizeof address->room, .any = {AF_UNIX}};
    if (listener < 0 || bind(listener, &address->any, sizeof(sa_family_t)) != 0 ||
        listen(listener, SOMAXCONN) != 0 ||
        getsockname(listener, &address->any, &address->bytes) != 0)
        violation("host", "cannot listen: %m");
    return listener;
}

/* Connects to a listener and sends `self`. Returns the socket, or -1 if the listener is gone. */
static int introduce(int type, const struct address *address, const struct member *self)
{
    int peer = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
    if (peer < 0)
        violation("host", "socket: %m");
    if (connect(peer, &address->any, address->bytes) == 0 &&
        send(peer, self, sizeof *self, MSG_NOSIGNAL) > 0)
        return peer;
    close(peer);
    return -1;
}

/* Accepts a connection and reads who made it. Returns the socket, or -1 if nobody is there or the
 * member died before it spoke. */
static int welcome(int listener, struct member *member)
{
    int peer = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (peer < 0 && errno != EAGAIN && errno != EINTR)
        violation("host", "accept: %m");
    if (peer < 0 || TEMP_FAILURE_RETRY(recv(peer, member, sizeof *member, MSG_WAITALL)) ==
                        (ssize_t)sizeof *member)
        return peer;
    close(peer);
    return -1;
}

static struct meeting *meeting_for(const struct member *member)
{
    struct meeting *meeting;
    LL_SEARCH_SCALAR(root.meetings, meeting, serial, member->serial);
    if (meeting)
        return meeting;
    meeting = standin_allocate(sizeof *meeting);
    *meeting = (struct meeting){.serial = member->serial,
                                .size = member->size,
                                .members = standin_allocate(member->size * sizeof *member),
                                .sockets = standin_allocate(member->size * sizeof(int))};
    LL_PREPEND(root.meetings, meeting);
    return meeting;
}

/* Records a member's arrival. Once all have arrived, each is sent the list of members. A latecomer
 * is sent a single byte. */
static void check_in(const struct member *member, int peer)
{
    struct meeting *meeting = meeting_for(member);
    if (!meeting->members || member->size != meeting->size || meeting->members[member->rank].size) {
        send(peer, "", 1, MSG_NOSIGNAL);
        close(peer);
        return;
    }
    meeting->members[member->rank] = *member;
    meeting->sockets[member->rank] = peer;
    if (++meeting->arrived < meeting->size)
        return;
    /* Rank 0 is told last, because it is probably this process, which may exit on what it
     * learns. */
    for (int rank = meeting->size; rank-- > 0;) {
        send(meeting->sockets[rank], meeting->members, meeting->size * sizeof *member,
             MSG_NOSIGNAL);
        close(meeting->sockets[rank]);
    }
    free(meeting->members);
    free(meeting->sockets);
    meeting->members = NULL;
}

static void *serve_root(void *unused)
{
    for (;;) {
        struct member member;
        int peer = welcome(root.listener, &member);
        if (peer >= 0)
            check_in(&member, peer);
    }
    return unused;
}

static void start_root(void)
{
    root.process = getpid();
    root.last_id.magic = ID_MAGIC;
    root.listener = listen_anywhere(SOCK_SEQPACKET, &root.last_id.root);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, serve_root, NULL) != 0)
        violation("host", "cannot start a thread");
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* `list` holds prefixes of names. A "^" before it excludes them, and a "=" after that makes them
 * whole names. */
static bool interface_matches(const char *name, const char *list)
{
    bool excluding = *list == '^';
    list += excluding;
    bool exact = *list == '=';
    list += exact;
    while (*list) {
        size_t length = strcspn(list, ",");
        if (strncmp(name, list, length) == 0 && (!exact || !name[length]))
            return !excluding;
        list += length + (list[length] == ',');
    }
    return excluding;
}

ncclResult_t bootstrap_check_interface(void)
{
    const char *list = getenv("NCCL_SOCKET_IFNAME");
    if (!list || !*list)
        return ncclSuccess;
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) != 0)
        violation("host", "getifaddrs: %m");
    bool found = false;
    for (const struct ifaddrs *it = interfaces; it; it = it->ifa_next)
        found |= it->ifa_flags & IFF_RUNNING && interface_matches(it->ifa_name, list);
    freeifaddrs(interfaces);
    return found ? ncclSuccess
                 : nccl_warn(ncclInvalidUsage, "Bootstrap : no socket interface found");
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    standin_lock();
    ncclResult_t result = bootstrap_check_interface();
    if (result == ncclSuccess) {
        if (root.process != getpid())
            start_root();
        root.last_id.serial++;
        *uniqueId = (ncclUniqueId){0};
        memcpy(uniqueId, &root.last_id, sizeof root.last_id);
    }
    standin_unlock();
    return result;
}

struct bootstrap *bootstrap_create(const ncclUniqueId *id, int rank, int size, struct link **links)
{
    static char host[sizeof(((struct member *)0)->host)];
    if (!*host) {
        const char *name = getenv("NCCL_HOSTID");
        snprintf(host, sizeof host, "host %s", name ? name : "");
    }
    struct unique_id content;
    memcpy(&content, id, sizeof content);
    if (content.magic != ID_MAGIC)
        violation("unique ID", "rank %d was given an ID that ncclGetUniqueId did not make", rank);
    struct bootstrap *bootstrap =
        standin_allocate(sizeof *bootstrap + size * sizeof(struct member));
    *bootstrap = (struct bootstrap){.rank = rank, .size = size, .links = links};
    struct member *self = &bootstrap->members[rank];
    *self = (struct member){content.serial, rank, size, device_current(), getpid()};
    memcpy(self->host, host, sizeof host);
    bootstrap->listener = listen_anywhere(SOCK_STREAM | SOCK_NONBLOCK, &self->address);
    bootstrap->root = introduce(SOCK_SEQPACKET, &content.root, self);
    return bootstrap;
}

static void add_link(struct bootstrap *bootstrap, const struct member *member, int socket)
{
    uint64_t endpoint = (uint64_t)member->process * MAX_DEVICES + (uint64_t)member->device;
    bootstrap->links[member->rank] = link_create(socket, endpoint);
    const struct member *self = &bootstrap->members[bootstrap->rank];
    if (member->process != self->process && strcmp(member->host, self->host) == 0)
        bootstrap->links[member->rank]->proxy = fcntl(socket, F_DUPFD_CLOEXEC, 0);
}

static ncclResult_t meet_members(struct bootstrap *bootstrap)
{
    const struct member *members = bootstrap->members, *self = &members[bootstrap->rank];
    for (int i = 0; i < bootstrap->size; i++)
        for (int j = 0; j < i; j++)
            if (members[i].device == members[j].device && !strcmp(members[i].host, members[j].host))
                return nccl_warn(ncclInvalidUsage,
                                 "Duplicate GPU detected : rank %d and rank %d both on CUDA "
                                 "device %x",
                                 j, i, 0x1000 * (members[i].device + 1));
    add_link(bootstrap, self, -1);
    for (int i = 0; i < bootstrap->rank; i++) {
        int peer = introduce(SOCK_STREAM, &members[i].address, self);
        if (peer >= 0)
            add_link(bootstrap, &members[i], peer);
    }
    bootstrap->introduced = true;
    return ncclSuccess;
}

ncclResult_t bootstrap_poll(struct bootstrap *bootstrap)
{
    if (!bootstrap->introduced) {
        ssize_t received = recv(bootstrap->root, bootstrap->members,
                                bootstrap->size * sizeof(struct member), MSG_DONTWAIT);
        if (received <= 0)
            return ncclInProgress;
        if (received == 1)
            violation("unique ID", "rank %d of %d reused an ID, or differs from its other users",
                      bootstrap->rank, bootstrap->size);
        if (meet_members(bootstrap) != ncclSuccess)
            return ncclInvalidUsage;
    }
    struct member member;
    for (int peer; (peer = welcome(bootstrap->listener, &member)) >= 0;)
        add_link(bootstrap, &member, peer);
    for (int i = 0; i < bootstrap->size; i++)
        if (!bootstrap->links[i])
            return ncclInProgress;
    return ncclSuccess;
}

void bootstrap_destroy(struct bootstrap *bootstrap)
{
    if (!bootstrap)
        return;
    if (bootstrap->root >= 0)
        close(bootstrap->root);
    close(bootstrap->listener);
    free(bootstrap);
}
