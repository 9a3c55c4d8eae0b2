/* Connections to the daemon, as ZeroMQ has them. Each direction keeps its order, and delivers a
 * message when it is told to. A cut loses the tail of what is on its way, and each end learns of
 * the cut in its own time. */
#ifndef TESTS_SIMULATION_MODEL_NETWORK_H
#define TESTS_SIMULATION_MODEL_NETWORK_H

#include "tests/simulation/model/order.h"

struct letter {
    void *message;
    struct letter *prev, *next;
};

/* A message to the daemon. */
struct packet {
    ProtobufCBinaryData packed;
    struct ticket *ticket; /* The request whose outcome the message asks for, or NULL. */
    Wire__ToDaemon__BodyCase kind;
    uint64_t epoch;
    const char *deleted_group; /* The group that the message asks to delete, or NULL. */
    bool has_work;             /* The message is a Start that can become a job. */
};

/* A connection as the daemon knows it. Once the daemon has given a session up, whatever still
 * arrives on its link begins a new one. */
struct session {
    uint64_t peer;
    struct link *link;
    const struct contents *kept[NAMES]; /* The connection's kept tensors, by the ledger. */
};

struct link {
    struct session *session; /* It is NULL until the daemon hears from the link. */
    struct client *client;   /* It is NULL on an agent's link. */
    struct agent *agent;     /* It is NULL on a client's link. */
    const char *name;
    bool stalled, cut;
    enum cause cut_by;
    bool missed; /* The daemon's socket knows that the link is cut. */
    struct letter *up, *down;
    const struct packet **delivered;
    size_t delivered_count;
    struct link *prev, *next;
};

/* The message that the daemon is handling. All fields are NULL during any other event. */
struct arrival {
    const struct link *link;
    const struct packet *packet;
    const struct session *session;
};

void letter_put(struct letter **queue, void *message);
void *letter_take(struct letter **queue);
struct link *link_open(const char *name, struct client *client);
void link_send(struct link *link, Wire__ToDaemon *message, struct ticket *ticket);
/* Hands the daemon the link's next message. Returns false if none could go. */
bool link_deliver(struct link *link);
/* Hands the daemon a message that it has already had from the link. */
void link_repeat(struct link *link);
void link_cut(struct link *link);
/* Cuts the link, as a part of another fault. */
void link_end(struct link *link, enum cause cause);
/* Lets the daemon find out that the link is cut. */
void link_probe(struct link *link);
/* This is the `send` of cluster_options. */
bool network_send(void *context, uint64_t peer, const ProtobufCMessage *message);
/* Drops the sessions and the undelivered messages of a daemon that has ended. */
void network_forget_sessions(void);

#endif
