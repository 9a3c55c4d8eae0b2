#include "daemon/cluster/membership/peers.h"

#include <utlist.h>

struct peer *peer_find(const struct cluster *cluster, uint64_t id)
{
    struct peer *peer;
    HASH_FIND(hh, cluster->peers, &id, sizeof id, peer);
    return peer;
}

struct peer *peer_of(struct cluster *cluster, uint64_t id)
{
    struct peer *peer = peer_find(cluster, id);
    if (!peer) {
        peer = heap_allocate(1, sizeof *peer);
        peer->id = id;
        peer->references = 1;
        HASH_ADD(hh, cluster->peers, id, sizeof id, peer);
    }
    return peer;
}

void peer_send(struct cluster *cluster, struct peer *peer, const ProtobufCMessage *message)
{
    if (peer->gone || peer->is_broken ||
        cluster->options.send(cluster->options.context, peer->id, message))
        return;
    peer->is_broken = true;
    LL_PREPEND2(cluster->broken, peer, next_broken);
}

void peer_reply(struct cluster *cluster, struct peer *peer, uint64_t request, Wire__Reply *reply)
{
    reply->version = WIRE_VERSION;
    reply->epoch = cluster->options.epoch;
    reply->id = request;
    reply->next_job = cluster->next_job;
    reply->cluster = cluster->options.cluster;
    peer_send(cluster, peer, &reply->base);
}

void peer_refuse(struct cluster *cluster, struct peer *peer, uint64_t request,
                 const struct error *error)
{
    peer_reply(cluster, peer, request,
               WIRE_REPLY(FAILURE, .failure = wire_failure(cluster->arena, error)));
}
