/* A link to an agent's data socket, with the requests that it has not yet answered.
 *
 * The client keeps these between transfers, so that a service does not connect for each job. */
#ifndef CLIENT_LIBRARY_DATA_LINK_H
#define CLIENT_LIBRARY_DATA_LINK_H

#include "client/library/link.h"
#include "proto/tensor/view.h"

enum {
    DATA_LINK_WINDOW = MAX_UNANSWERED_CHUNKS
};

/* One read or write. It is a run of a piece, whose elements are `view` in the client's `data`. */
struct chunk {
    struct slab *slab;
    char *data;
    struct view view;
};

struct data_link {
    struct data_link *next;
    struct link link; /* it gets its pulse only once the agent has been slow */
    struct key key;   /* the agent's, if the client uses keys */
    uint32_t rank;
    int64_t heard_ms; /* when it last answered, or was first given something to answer */
    uint64_t carried; /* the link's bytes, when they were last counted */
    uint64_t sent, answered;
    struct chunk unanswered[DATA_LINK_WINDOW]; /* by id, modulo the window */
    char endpoint[];
};

/* Finds or opens the data link to the agent that holds a piece. It returns NULL on failure. */
struct data_link *data_link_for(struct data_link **data_links, struct network *network,
                                const Wire__Piece *piece, struct error *error);
/* The window must have room. `payload` is NULL for a read; it is consumed, even on failure. */
bool data_link_send(struct data_link *data_link, const struct chunk *chunk, uint64_t value,
                    int64_t offset, zmq_msg_t *payload, struct error *error);
/* Takes the next reply, and copies the bytes of a read to where they belong. `*chunk` is the one
 * answered, or NULL if no reply has arrived. */
bool data_link_receive(struct data_link *data_link, bool reading, const struct chunk **chunk,
                       struct error *error);
/* Returns false, with an error that names the rank of a broken data link. */
bool data_link_failure(const struct data_link *data_link, struct error *error);
/* Checks on a data link that owes a reply. It fails if no byte of the transfer has moved for the
 * network's timeout. */
bool data_link_check_stall(struct data_link *data_link, struct error *error);

/* Closes the data links whose agent has gone, so that a restarted agent gets a new one. */
void data_links_prune(struct data_link **data_links);
void data_links_close(struct data_link **data_links);

#endif
