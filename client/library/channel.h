/* A link to an agent's data socket, with the requests that it has not yet answered.
 *
 * The client keeps channels between transfers, so that a service does not connect for each job. */
#ifndef CLIENT_LIBRARY_CHANNEL_H
#define CLIENT_LIBRARY_CHANNEL_H

#include "client/library/client.h"
#include "proto/tensor/view.h"

enum {
    CHANNEL_WINDOW = MAX_UNANSWERED_CHUNKS
};

/* One read or write: a run of a piece, and where in the client's memory its elements are. */
struct chunk {
    struct slab *slab;
    char *data;
    struct view view;
};

struct channel {
    struct channel *next;
    tshard_client *client;
    struct link link;
    struct link pulse; /* opened only once the agent has been slow */
    struct key key;    /* the agent's, if the client uses keys */
    uint32_t rank;
    int64_t heard_ms; /* when it last answered, or was first given something to answer */
    uint64_t carried; /* the link's bytes, when they were last counted */
    uint64_t sent, answered;
    struct chunk unanswered[CHANNEL_WINDOW]; /* by id, modulo the window */
    char endpoint[];
};

/* The channel to the agent that holds a piece, opened if need be. NULL on failure. */
struct channel *channel_for(tshard_client *client, const Wire__Piece *piece, struct error *error);
/* Needs room in the window. `payload` is NULL for a read; it is consumed, even on failure. */
bool channel_send(struct channel *channel, const struct chunk *chunk, uint64_t value,
                  int64_t offset, zmq_msg_t *payload, struct error *error);
/* Takes the next reply, and copies the bytes of a read to where they belong. `*chunk` is the one
 * answered, or NULL if no reply has arrived. */
bool channel_receive(struct channel *channel, bool reading, const struct chunk **chunk,
                     struct error *error);
/* Looks for a break. Do so before receiving, since replies that came before it are good. */
bool channel_is_broken(struct channel *channel);
/* Gives false, and names the rank of a broken channel. */
bool channel_failure(const struct channel *channel, struct error *error);
/* For a channel that owes a reply. Fails if no byte of the transfer has moved for the client's
 * timeout. */
bool channel_be_patient(struct channel *channel, struct error *error);

/* Closes those whose agent has gone, so that a restarted one gets a new channel. */
void channels_prune(tshard_client *client);
void channels_close(tshard_client *client);

#endif
