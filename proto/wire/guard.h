/* Decides who may use a listening socket: CURVE and an allow-list on TCP, and file permissions
 * alone on a Unix socket.
 *
 * A thread answers ZeroMQ's questions at each handshake (ZAP). ZeroMQ cannot close one connection,
 * so the socket's owner also asks for the role behind every message. A NULL guard stands for a
 * socket without keys, which trusts everyone. */
#ifndef PROTO_WIRE_GUARD_H
#define PROTO_WIRE_GUARD_H

#include "proto/wire/wire.h"

/* A context has at most one guard. `folder` has the secret key, and must outlive the guard.
 *
 * With `changed`, the guard follows the folder's allow-list, and calls that from its own thread
 * after each change. Without, it allows no key until guard_allow(). */
struct guard *guard_create(void *context, const char *folder, void (*changed)(void *argument),
                           void *argument, struct error *error);
/* Shuts the context down, so only closing is left for its sockets. */
void guard_destroy(struct guard *guard);

/* Call this before each bind. One socket may have endpoints of both kinds. */
bool guard_protect(const struct guard *guard, void *socket, const char *endpoint,
                   struct error *error);
/* Returns the key that peers must know to connect. */
const struct key *guard_public_key(const struct guard *guard);

/* Names the sender of a frame by its public key as text, or by another word if it needs none. The
 * frame owns the string. */
const char *guard_sender(const struct guard *guard, const zmq_msg_t *frame);

/* These are safe from any thread. */
enum role guard_role(struct guard *guard, const char *sender);
/* Returns the keys of clients and admins, end to end, as guard_allow() takes them. */
ProtobufCBinaryData guard_clients(struct guard *guard, struct arena *arena);
/* Allows these clients from now on, and nobody else. */
void guard_allow(struct guard *guard, ProtobufCBinaryData clients);

#endif
