/* The cluster core: ranks, groups, the catalog and the job queue.
 *
 * Events come in through these calls, and messages and records go out through the options.
 * It does no I/O and reads no clock, so a test can drive a whole cluster. Times are milliseconds on
 * any steady clock. */
#ifndef DAEMON_CLUSTER_CLUSTER_H
#define DAEMON_CLUSTER_CLUSTER_H

#include "proto/wire/wire.h"

enum {
    CLUSTER_TICK_MS = 100
};

/* A change to what outlasts the daemon. proto/wire/state.proto describes the keys and the data. */
struct record {
    const char *key;
    ProtobufCBinaryData data; /* a NULL pointer deletes the key */
};

/* What a peer's key lets it do. Without keys a peer has every right. */
enum right {
    RIGHT_AGENT = 1,
    RIGHT_CLIENT = 2,
    RIGHT_ADMIN = 4, /* to create and delete groups, and to drain nodes */
    RIGHTS_ALL = 7,
};

struct cluster_options {
    uint64_t cluster;   /* not 0, and the same for as long as the records are */
    uint64_t epoch;     /* random, so that it differs even between copies of the records */
    uint64_t first_job; /* above every id of an earlier start */
    uint64_t seed;      /* random at each start: for draws, and the names of staging folders */
    int64_t heartbeat_timeout_ms;
    void *context;
    /* A peer is a connection, under a number that is not 0 and never reused. False if it is gone
     * or has stopped reading, and the core then forgets it. Must not call back into the core. */
    bool (*send)(void *context, uint64_t peer, const ProtobufCMessage *message);
    /* Starts to apply these in order, all or none, and to sync them; cluster_written() says how it
     * went. They stay valid until then, and no other write starts. Must not call back either. */
    void (*write)(void *context, const struct record *records, size_t count);
    /* May be NULL. A sign of life after each job is planned, since one event can plan thousands. */
    void (*planned)(void);
};

struct cluster *cluster_create(const struct cluster_options *options, int64_t now);
/* Before any event: every stored record, in order of key. False if they make no sense. */
bool cluster_restore(struct cluster *cluster, const struct record *records, size_t count,
                     struct error *error);
/* Fails the jobs that can still fail, and writes what is unsaved. Give it no more messages. */
void cluster_stop(struct cluster *cluster, int64_t now);
/* Sends nothing and writes nothing, as in a crash. */
void cluster_destroy(struct cluster *cluster);

/* A packed Wire__ToDaemon, or any bytes at all. */
void cluster_receive(struct cluster *cluster, int64_t now, uint64_t id, unsigned rights,
                     const void *data, size_t size);
/* The write is durable: tells the agents, and gives true, if it is a revision of the catalog. The
 * caller can then hold cluster_written(), and so the clients' answers, back while
 * cluster_is_announcing(). */
bool cluster_announce(struct cluster *cluster, int64_t now);
/* Whether an agent that has kept up so far is yet to confirm the last revision. */
bool cluster_is_announcing(const struct cluster *cluster);
/* `error` is NULL if the write is durable. It announces a revision that has not been announced. */
void cluster_written(struct cluster *cluster, int64_t now, const struct error *error);
/* The peer is gone, or its key was revoked. */
void cluster_forget(struct cluster *cluster, int64_t now, uint64_t id);
/* The peer may have disconnected: sends it something, to find out. */
void cluster_probe(struct cluster *cluster, int64_t now, uint64_t id);
/* At least every second, and every CLUSTER_TICK_MS while cluster_is_busy(). */
void cluster_tick(struct cluster *cluster, int64_t now);
bool cluster_is_busy(const struct cluster *cluster);

uint64_t cluster_next_job(const struct cluster *cluster);

#endif
