/* The cluster core: ranks, groups, the catalog and the job queue.
 *
 * Events come in through these calls, and the core acts through its options (core/outputs.h). It
 * does no I/O, reads no clock and starts no thread, so a test can drive a whole cluster. Times are
 * milliseconds on any steady clock. */
#ifndef DAEMON_CLUSTER_CLUSTER_H
#define DAEMON_CLUSTER_CLUSTER_H

#include "daemon/cluster/membership/peers.h"

enum {
    CLUSTER_TICK_MS = 100
};

struct cluster *cluster_create(const struct cluster_options *options, int64_t now);
/* Call it before any event, with every record in order of key. False if they make no sense. */
bool cluster_restore(struct cluster *cluster, const struct record *records, size_t count,
                     struct error *error);
/* Fails the jobs that can still fail, and writes what is unsaved. Give it no more messages. */
void cluster_stop(struct cluster *cluster, int64_t now);
/* Sends nothing and writes nothing, as in a crash. It frees the plannings that are under way, so no
 * thread may be in cluster_plan(). */
void cluster_destroy(struct cluster *cluster);

/* Takes a packed Wire__ToDaemon from a peer, or any bytes at all. See enum right for `rights`. */
void cluster_receive(struct cluster *cluster, int64_t now, uint64_t id, unsigned rights,
                     const void *data, size_t size);
/* Says that the write is durable. If it is a revision of the catalog, this tells the agents and
 * returns true. The caller can then hold cluster_written(), and so the clients' answers, back while
 * cluster_is_announcing(). */
bool cluster_announce(struct cluster *cluster, int64_t now);
/* Whether an agent that has kept up so far is yet to confirm the last revision. */
bool cluster_is_announcing(const struct cluster *cluster);
/* Says that the write has ended; `error` is NULL if it is durable. This also announces a revision
 * that has not been announced. */
void cluster_written(struct cluster *cluster, int64_t now, const struct error *error);
/* Does a planning that the core has asked for. Unlike every other call, this may be made on any
 * thread, and while the core handles other events. */
void cluster_plan(struct planning *planning);
/* Says that cluster_plan() has returned, and gives the planning back. */
void cluster_planned(struct cluster *cluster, int64_t now, struct planning *planning);
/* Says that the peer is gone, or that its key was revoked. */
void cluster_forget(struct cluster *cluster, int64_t now, uint64_t id);
/* Sends something to a peer that may have disconnected, to find out. */
void cluster_probe(struct cluster *cluster, int64_t now, uint64_t id);
/* Call it at least every second, and every CLUSTER_TICK_MS while cluster_is_busy(). */
void cluster_tick(struct cluster *cluster, int64_t now);
bool cluster_is_busy(const struct cluster *cluster);

uint64_t cluster_next_job(const struct cluster *cluster);

#endif
