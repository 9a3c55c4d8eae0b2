/* The peers of the daemon's ROUTER socket, and what waits to be sent to each.
 *
 * ZeroMQ bounds a queue only in messages, and cannot drop one peer. So the bytes are counted here,
 * and a connection is remembered after its end for as long as the socket holds any of them. The
 * table owns the connections; only connections_sweep() and connections_clear() free one. */
#ifndef DAEMON_SERVER_CONNECTIONS_H
#define DAEMON_SERVER_CONNECTIONS_H

#include <uthash.h>

#include "proto/wire/guard.h"

enum {
    MAX_IDENTITY_BYTES = 255
};

struct connection {
    uint64_t id; /* the peer that the core knows; 0 once it has ended */
    struct key_text sender;
    enum role role;       /* the role of its key at its first message */
    uint64_t incarnation; /* 0 unless it is an agent that was welcomed */
    int descriptor;
    int64_t probe_at, probe_interval; /* 0 unless the peer may be gone */
    _Atomic size_t unread_bytes;      /* ZeroMQ's thread lowers it */
    bool fell_behind;
    struct parcel *parcels;         /* the messages that wait for the next flush */
    struct connection *prev, *next; /* in `unflushed`, while it has parcels */
    size_t identity_size;
    char identity[MAX_IDENTITY_BYTES];
    UT_hash_handle by_id, by_identity;
};

struct connections {
    void *socket;
    struct connection *by_id;
    struct connection *by_identity; /* this has the ended connections too */
    struct connection *unflushed;
    uint64_t last_id;
};

/* Returns NULL if the connection has ended. */
struct connection *connection_find(struct connections *table, uint64_t id);
/* Finds or adds the connection that a message's first frame names. A new one counts as ended until
 * connection_begin(). Returns NULL if the peer has yet to read that it was cut off. */
struct connection *connection_of(struct connections *table, zmq_msg_t *identity);
void connection_begin(struct connections *table, struct connection *connection, const char *sender,
                      enum role role);
void connection_end(struct connections *table, struct connection *connection);
/* Keeps the message for connections_flush(). False if the peer has left over MAX_UNREAD_BYTES
 * unread. A client is told of that. */
bool connection_send(struct connections *table, struct connection *connection,
                     const ProtobufCMessage *message);

/* Sends what each peer has waiting, in as few frames as may be. It stops at a peer that is gone
 * though its connection has not ended, and returns that. It returns NULL once all is sent. */
struct connection *connections_flush(struct connections *table);

/* Frees the connections that have ended and have nothing left to read. */
void connections_sweep(struct connections *table);
/* Frees every connection. The socket's context must have been terminated. */
void connections_clear(struct connections *table);

#endif
