/* What keys mean to the daemon: the rights of each role, and the messages about keys, which the
 * server sends without the core. Each message lives in the arena. */
#ifndef DAEMON_SERVER_ACCESS_H
#define DAEMON_SERVER_ACCESS_H

#include "proto/wire/guard.h"

/* Returns a set of enum right. */
unsigned access_rights(enum role role);
/* Whether a peer whose role has changed may stay connected, as an admin who is now a client may. */
bool access_survives(enum role before, enum role after);

/* The incarnation of the agent that a message welcomes, else 0. */
uint64_t access_welcomed(const ProtobufCMessage *message);
/* The incarnation of the agent that sent a message, else 0. */
uint64_t access_incarnation(ProtobufCBinaryData packed);
/* The message that tells an agent whom its data socket allows. */
const ProtobufCMessage *access_clients(struct arena *arena, struct guard *guard,
                                       uint64_t incarnation);
/* The message that tells an agent, or a client if `incarnation` is 0, that it is cut off. */
const ProtobufCMessage *access_revoked(struct arena *arena, uint64_t incarnation);

#endif
