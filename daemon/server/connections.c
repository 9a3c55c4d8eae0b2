#include "daemon/server/connections.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "proto/base/log.h"
#include "proto/base/units.h"
#include "proto/wire/parcel.h"

enum {
    MESSAGE_OVERHEAD_BYTES = 160 /* what ZeroMQ and malloc() add to each frame */
};

struct connection *connection_find(struct connections *table, uint64_t id)
{
    struct connection *connection;
    HASH_FIND(by_id, table->by_id, &id, sizeof id, connection);
    return connection;
}

struct connection *connection_of(struct connections *table, zmq_msg_t *identity)
{
    size_t size = min64((int64_t)zmq_msg_size(identity), MAX_IDENTITY_BYTES);
    struct connection *connection;
    HASH_FIND(by_identity, table->by_identity, zmq_msg_data(identity), size, connection);
    if (connection)
        return connection->fell_behind && connection->unread_bytes > 0 ? NULL : connection;
    connection = heap_allocate(1, sizeof *connection);
    connection->identity_size = size;
    memcpy(connection->identity, zmq_msg_data(identity), size);
    HASH_ADD(by_identity, table->by_identity, identity, size, connection);
    return connection;
}

void connection_begin(struct connections *table, struct connection *connection, const char *sender,
                      enum role role)
{
    snprintf(connection->sender.text, sizeof connection->sender.text, "%s", sender);
    connection->role = role;
    connection->fell_behind = false;
    connection->id = ++table->last_id;
    HASH_ADD(by_id, table->by_id, id, sizeof connection->id, connection);
}

void connection_end(struct connections *table, struct connection *connection)
{
    assert(connection->id && table->by_id);
    HASH_DELETE(by_id, table->by_id, connection);
    connection->id = connection->incarnation = 0;
    connection->probe_at = 0;
}

static size_t parcel_cost(const struct parcel *parcel)
{
    return parcel->size + MESSAGE_OVERHEAD_BYTES;
}

/* ZeroMQ holds a parcel until it has been written to the peer or the peer is gone. */
static void release_parcel(void *data, void *hint)
{
    (void)data;
    struct parcel *parcel = hint;
    ((struct connection *)parcel->owner)->unread_bytes -= parcel_cost(parcel);
    parcel_destroy(parcel);
}

static void enqueue(struct connections *table, struct connection *connection,
                    const ProtobufCMessage *message)
{
    const struct parcel *last = connection->parcels ? connection->parcels->prev : NULL;
    size_t counted = last ? parcel_cost(last) : 0;
    if (!last)
        DL_APPEND(table->unflushed, connection);
    parcels_add(&connection->parcels, message);
    struct parcel *parcel = connection->parcels->prev;
    parcel->owner = connection;
    connection->unread_bytes += parcel_cost(parcel) - (parcel == last ? counted : 0);
}

static bool transmit(void *socket, struct connection *connection)
{
    bool sent = true;
    for (struct parcel *parcel = connection->parcels, *next; parcel; parcel = next) {
        next = parcel->next;
        ProtobufCBinaryData bytes = parcel_frame(parcel);
        zmq_msg_t frame;
        if (zmq_msg_init_data(&frame, bytes.data, bytes.len, release_parcel, parcel) != 0) {
            release_parcel(NULL, parcel);
            sent = false;
            continue;
        }
        sent = sent &&
               zmq_send(socket, connection->identity, connection->identity_size,
                        ZMQ_SNDMORE | ZMQ_DONTWAIT) >= 0 &&
               zmq_msg_send(&frame, socket, ZMQ_DONTWAIT) >= 0;
        zmq_msg_close(&frame);
    }
    connection->parcels = NULL;
    return sent;
}

struct connection *connections_flush(struct connections *table)
{
    for (struct connection *connection; (connection = table->unflushed);) {
        DL_DELETE(table->unflushed, connection);
        if (!transmit(table->socket, connection) && connection->id)
            return connection;
    }
    return NULL;
}

/* Without this last word, a client that reads again would wait for replies that were never sent. */
static void tell_cut_off(struct connections *table, struct connection *connection)
{
    struct arena arena = {0};
    struct error error;
    error_set(&error, ERROR_UNREACHABLE,
              "the daemon ended this connection, because over %s of its replies were not read",
              size_text(MAX_UNREAD_BYTES).text);
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.version = WIRE_VERSION;
    reply.body_case = WIRE__REPLY__BODY_FAILURE;
    reply.failure = wire_failure(&arena, &error);
    enqueue(table, connection, &reply.base);
    arena_free(&arena);
}

bool connection_send(struct connections *table, struct connection *connection,
                     const ProtobufCMessage *message)
{
    if (connection->unread_bytes <= MAX_UNREAD_BYTES) {
        enqueue(table, connection, message);
        return true;
    }
    log_event(LOG_WARNING, "cutting off a peer that has left over %s unread",
              size_text(MAX_UNREAD_BYTES).text);
    connection->fell_behind = true;
    if (message->descriptor == &wire__reply__descriptor)
        tell_cut_off(table, connection);
    return false;
}

void connections_sweep(struct connections *table)
{
    struct connection *connection, *next;
    HASH_ITER (by_identity, table->by_identity, connection, next) {
        if (connection->id || connection->unread_bytes > 0)
            continue;
        /* NOLINTNEXTLINE(clang-analyzer-*): it assumes a table whose first has one before it */
        HASH_DELETE(by_identity, table->by_identity, connection);
        free(connection);
    }
}

void connections_clear(struct connections *table)
{
    while (table->by_id)
        connection_end(table, table->by_id);
    connections_sweep(table);
}
