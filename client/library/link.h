/* One connection to the daemon or to an agent, which knows when it is broken.
 *
 * A link never reconnects, so no request is ever delivered late to a peer that has restarted. Its
 * owner closes a broken one and opens another. A zeroed struct link is a closed one.
 *
 * A link carries either messages or heartbeats, never both. On a slow network a heartbeat would
 * time out behind a large message. And ZeroMQ aborts a process that finds a heartbeat behind a full
 * queue after the sender has hung up. So a frozen peer is noticed on a second link, the *pulse*. */
#ifndef CLIENT_LIBRARY_LINK_H
#define CLIENT_LIBRARY_LINK_H

#include "proto/wire/dial.h"

enum {
    LINK_SILENCE_MS = 5000, /* a peer that says nothing for this long is frozen or gone */
    LINK_POLL_ITEMS = 2,
};

enum link_kind {
    LINK_MESSAGES,
    LINK_PULSE,
};

struct link {
    void *socket;
    void *monitor;
    int tcp_descriptor; /* ZeroMQ's own, while it is connected over TCP; else -1 */
    bool connected;     /* it was, at some time */
    bool broken;
    enum refusal refusal; /* why, if the handshake failed */
};

/* `server` is as for dial(). */
bool link_open(struct link *link, enum link_kind kind, void *context, const char *endpoint,
               const struct wire_access *access, const struct key *server, struct error *error);
/* What is unsent is dropped, after at most `linger_ms`. */
void link_close(struct link *link, int linger_ms);
/* Updates `broken` and gives it. What arrived before the break can still be received. */
bool link_is_broken(struct link *link);
/* Connects a broken pulse again, and keeps its descriptors. False if it stays broken. */
bool link_revive(struct link *pulse, const char *endpoint, const struct wire_access *access,
                 const struct key *server);
/* The bytes that have crossed a TCP connection in both directions, parts of messages included. It
 * is 0 for any other connection. */
uint64_t link_bytes_carried(const struct link *link);
void link_poll_items(const struct link *link, zmq_pollitem_t items[LINK_POLL_ITEMS]);

/* None of these blocks. The queues have no limit of their own: callers bound what is unanswered. */
bool link_send(struct link *link, const ProtobufCMessage *message, int flags, struct error *error);
/* Consumes the frame, even on failure. */
bool link_send_frame(struct link *link, zmq_msg_t *frame, struct error *error);
/* False if nothing has arrived. `frame` is initialised, and its old content is released. */
bool link_receive(struct link *link, zmq_msg_t *frame);

#endif
