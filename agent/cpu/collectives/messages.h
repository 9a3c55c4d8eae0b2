/* Sends and receives between two members. Call these functions between transport_enter() and
 * transport_leave().
 *
 * Through shared memory UCX copies every byte twice, and each cache line goes back and forth
 * between two cores. So a member that may read a peer's memory pulls that peer's long messages: it
 * is sent an offer with the address, copies from there, and sends a receipt. UCX can pull too, but
 * not on endpoints that survive a peer's death. No member ever writes to another's memory. */
#ifndef AGENT_CPU_COLLECTIVES_MESSAGES_H
#define AGENT_CPU_COLLECTIVES_MESSAGES_H

#include "agent/cpu/collectives/transport.h"

/* Between two members, the messages of one channel are matched in the order they were posted. */
enum channel {
    CHANNEL_GREETING,
    CHANNEL_MESSAGE,
    CHANNEL_COLLECTIVE,
    CHANNEL_TERM,
    CHANNEL_RESULT,
    CHANNEL_RECEIPT,
};

struct message {
    struct communicator *communicator;
    int peer;
    enum channel channel;
    char *data;
    int64_t bytes;           /* a message of 0 bytes is never sent */
    ucp_datatype_t datatype; /* a datatype of bytes, or 0 for UCX's plain one */
};

/* An unfinished send or receive. The caller owns a list of them, which starts as NULL. */
struct request;

/* Each starts a message and adds it to `list`. If one fails, the caller must abandon the list. */
bool message_send(struct message message, struct request **list, struct error *error);
bool message_receive(struct message message, struct request **list, struct error *error);
/* Does the pulls of a list, and takes finished requests off its front. This fails if a request has
 * failed or can never finish, and the caller must then abandon the list. */
bool requests_reap(const struct device *device, struct request **list, struct error *error);
/* Cancels the requests, marks their communicators as abandoned, and leaves the requests with those
 * as orphans. */
void requests_abandon(struct request **list);
/* Frees a communicator's orphans. Its worker must have been destroyed first. */
void requests_free(struct request **orphans);
/* Copies from a peer's memory. Returns false if the system forbids it or the peer has given up. */
bool peer_read(const struct peer *peer, void *target, void *address, int64_t bytes);

#endif
