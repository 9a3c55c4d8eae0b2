/* Peers are the daemon's connections, to clients and agents alike. */
#ifndef DAEMON_CLUSTER_MEMBERSHIP_PEERS_H
#define DAEMON_CLUSTER_MEMBERSHIP_PEERS_H

#include <uthash.h>

#include "daemon/cluster/core/core.h"

/* What a peer's key lets it do. Without keys a peer has every right. */
enum right {
    RIGHT_AGENT = 1,
    RIGHT_CLIENT = 2,
    RIGHT_ADMIN = 4, /* to create and delete groups, and to drain nodes */
    RIGHTS_ALL = 7,
};

struct peer {
    uint64_t id;
    struct rank *rank;       /* NULL unless it is a registered agent */
    struct name_entry *kept; /* a client's kept tensors */
    int references; /* one for each job and run, and one until it is gone; see peer_release() */
    size_t active_count, active_bytes; /* its share of the queue */
    bool gone, is_broken, was_rejected;
    char *refusal;      /* why this catalog must leave the agent alone, or NULL */
    uint64_t held_pass; /* the last admission pass in which one of its jobs had to wait */
    struct peer *next_broken;
    UT_hash_handle hh;
};

/* A request that will be answered later, if its peer is still there. */
struct waiter {
    uint64_t peer, request;
};

/* Returns NULL if the peer has gone. */
struct peer *peer_find(const struct cluster *cluster, uint64_t id);
/* Returns the peer of that id, which is created if it is new. */
struct peer *peer_of(struct cluster *cluster, uint64_t id);
/* A peer that cannot be sent to joins `cluster->broken`. */
void peer_send(struct cluster *cluster, struct peer *peer, const ProtobufCMessage *message);
void peer_reply(struct cluster *cluster, struct peer *peer, uint64_t request, Wire__Reply *reply);
void peer_refuse(struct cluster *cluster, struct peer *peer, uint64_t request,
                 const struct error *error);

#endif
