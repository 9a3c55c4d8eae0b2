/* Messages between two members of a communicator, over a Unix socket. A peer that dies or aborts
 * only falls silent. */
#ifndef TESTS_GPU_STANDIN_LINK_H
#define TESTS_GPU_STANDIN_LINK_H

#include <nccl.h>

#include "tests/gpu/standin/standin.h"

enum operation_kind {
    OPERATION_SEND,
    OPERATION_RECEIVE,
    OPERATION_ALL_REDUCE,
    OPERATION_REDUCE_SCATTER,
    OPERATION_REDUCE,
    OPERATION_ALL_GATHER,
    OPERATION_BROADCAST,
    OPERATION_KIND_COUNT
};

/* A signature is the part of an operation on which all ranks must agree. */
struct signature {
    enum operation_kind kind;
    ncclDataType_t type;
    ncclRedOp_t reduction;
    int root;
    size_t count;
};

struct header {
    struct signature signature;
    /* The number of the sender's launch, and how many messages that launch has for this rank on all
     * communicators. */
    uint64_t launch, launch_messages;
    size_t bytes;
};

struct message {
    struct header header;
    char *payload;
    size_t moved;
    struct message *prev, *next;
};

struct link {
    int socket; /* -1 once the peer is gone, and in a member's link to itself */
    bool to_self;
    /* If the peer is another process on this node, this is a copy of the socket that stays open
     * until this rank aborts, as a connection to that peer's proxy thread does. Otherwise it is
     * -1. */
    int proxy;
    uint64_t endpoint; /* names the peer's process and device */
    /* The messages that have wholly arrived, oldest first. Whoever takes one out calls
     * message_destroy(). */
    struct message *inbox;
    /* The peer's latest launch, and how many of its messages came over this link. */
    uint64_t launch, launch_messages;
    struct message *outbox, *arriving;
    struct link *prev, *next;
};

/* The link takes over the socket. A socket of -1 makes a member's link to itself. */
struct link *link_create(int socket, uint64_t endpoint);
/* Tells a peer on this node that this rank has aborted. */
void link_leave_proxy(const struct link *link);
/* Waits, without the lock, until such a peer has aborted too or has died. */
void link_await_proxy(const struct link *link);
void link_destroy(struct link *link);
/* The payload is borrowed until the outbox is empty. */
void link_send(struct link *link, const struct header *header, char *payload);
void message_destroy(struct message *message);

/* Moves what can move on every link, without waiting. */
void links_pump(void);
/* Sleeps without the lock for at most a millisecond. Returns true if some link has become ready. */
bool links_sleep(void);

#endif
