/* A link to an agent's data socket, with the requests that it has not yet answered.
 *
 * The client keeps channels between transfers, so that a service does not connect for each job. */
#ifndef CLIENT_LIBRARY_CHANNEL_H
#define CLIENT_LIBRARY_CHANNEL_H

#include "client/library/link.h"
#include "proto/tensor/view.h"

enum {
    CHANNEL_WINDOW = MAX_UNANSWERED_CHUNKS
};

/* One read or write. It is a run of a piece, whose elements are `view` in the client's `data`. */
struct chunk {
    struct slab *slab;
    char *data;
    struct view view;
};

struct channel {
    struct channel *next;
    struct link link; /* it gets its pulse only once the agent has been slow */
    struct key key;   /* the agent's, if the client uses keys */
    uint32_t rank;
    int64_t heard_ms; /* when it last answered, or was first given something to answer */
    uint64_t carried; /* the link's bytes, when they were last counted */
    uint64_t sent, answered;
    struct chunk unanswered[CHANNEL_WINDOW]; /* by id, modulo the window */
    char endpoint[];
};

/* Finds or opens the channel to the agent that holds a piece. It returns NULL on failure. */
struct channel *channel_for(struct channel **channels, struct network *network,
                            const Wire__Piece *piece, struct error *error);
/* The window must have room. `payload` is NULL for a read; it is consumed, even on failure. */
bool channel_send(struct channel *channel, const struct chunk *chunk, uint64_t value,
                  int64_t offset, zmq_msg_t *payload, struct error *error);
/* Takes the next reply, and copies the bytes of a read to where they belong. `*chunk` is the one
 * answered, or NULL if no reply has arrived. */
bool channel_receive(struct channel *channel, bool reading, const struct chunk **chunk,
                     struct error *error);
/* Returns false, with an error that names the rank of a broken channel. */
bool channel_failure(const struct channel *channel, struct error *error);
/* Checks on a channel that owes a reply. It fails if no byte of the transfer has moved for the
 * network's timeout. */
bool channel_check_stall(struct channel *channel, struct error *error);

/* Closes the channels whose agent has gone, so that a restarted agent gets a new one. */
void channels_prune(struct channel **channels);
void channels_close(struct channel **channels);

#endif
