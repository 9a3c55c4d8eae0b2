/* A link to the daemon or to an agent, which knows when it is broken.
 *
 * A link never reconnects, so no request is ever delivered late to a peer that has restarted. Its
 * owner closes a broken link and opens it again.
 *
 * Messages and heartbeats travel on separate sockets. On a slow network a heartbeat would time out
 * behind a large message, and ZeroMQ aborts a process that finds a heartbeat behind a full queue
 * after the sender has hung up. The heartbeats' socket is called the pulse. */
#ifndef CLIENT_LIBRARY_LINK_H
#define CLIENT_LIBRARY_LINK_H

#include "proto/wire/dial.h"

enum {
    LINK_SILENCE_MS = 5000, /* a peer that says nothing for this long is frozen or gone */
};

/* What all the links of one client share. */
struct network {
    void *zmq;
    struct wire_access access;
    int64_t timeout_ms; /* for an answer that waits on no job, and for a stalled transfer */
    int64_t moved_ms;   /* when the bytes of a transfer were last seen to move */
};

/* A socket and its monitor. Both are NULL while it is closed. */
struct line {
    void *socket, *monitor;
    bool broken;
};

/* The owner zeroes a link and sets its first three fields, whose targets must outlive it. */
struct link {
    struct network *network;
    const char *endpoint;
    const struct key *server; /* as for dial() */
    struct line messages, pulse;
    int tcp_descriptor;   /* ZeroMQ's own for `messages` while that is connected by TCP, else -1 */
    bool was_connected;   /* at any time since it was opened */
    enum refusal refusal; /* why a handshake failed, if one did */
};

bool link_open(struct link *link, struct error *error);
/* Adds the pulse to an open link, unless it has one. Without it, a frozen peer goes unnoticed. */
bool link_start_pulse(struct link *link, struct error *error);
/* Drops whatever is still unsent after `linger_ms`. */
void link_close(struct link *link, int linger_ms);
/* Reads the monitors of an open link. What arrived before a break can still be received. */
bool link_is_broken(struct link *link);
/* Counts the bytes that have crossed a TCP link in both directions, parts of messages included. It
 * returns 0 for any other link. */
uint64_t link_bytes_carried(const struct link *link);

/* The calls below never block. The queues have no limit, so callers bound what is unanswered. */
bool link_send(struct link *link, const ProtobufCMessage *message, int flags, struct error *error);
/* Consumes the frame, even on failure. */
bool link_send_frame(struct link *link, zmq_msg_t *frame, struct error *error);
/* Replaces the content of an initialised frame, or returns false if nothing has arrived. */
bool link_receive(struct link *link, zmq_msg_t *frame);

#endif
