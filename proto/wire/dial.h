/* The connecting side of a socket: its keys, and why a handshake failed. */
#ifndef PROTO_WIRE_DIAL_H
#define PROTO_WIRE_DIAL_H

#include "proto/wire/wire.h"

enum {
    /* What a monitor must watch for dial_refusal(). */
    DIAL_EVENTS = ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL | ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL |
                  ZMQ_EVENT_HANDSHAKE_FAILED_AUTH
};

enum refusal {
    REFUSAL_NONE,
    REFUSAL_KEY,       /* the peer does not allow our key */
    REFUSAL_MECHANISM, /* only one side has keys */
    /* The peer said nothing. It does so if we have the wrong key for it, at times if only one side
     * has keys, and also if it happens to die just then. */
    REFUSAL_HUNG_UP,
};

/* Starts to connect, with the keys as they are now on disk if the endpoint is TCP. The peer must
 * have the key `server`, or, if that is NULL, the daemon's. */
bool dial(void *socket, const char *endpoint, const struct wire_access *access,
          const struct key *server, struct error *error);

enum refusal dial_refusal(struct wire_event event);
/* Sets ERROR_DENIED, and a sentence that starts with "PEER at ENDPOINT". */
void dial_explain(enum refusal refusal, const char *peer, const char *endpoint,
                  const struct wire_access *access, struct error *error);

#endif
