/* The input of the wire target: events, with EVENT_END after each. An event is a byte for its
 * kind, a byte for its peer, and a payload. No event has a length, so a mutation spoils only one.
 */
#ifndef TESTS_FUZZ_WIRE_H
#define TESTS_FUZZ_WIRE_H

#include "proto/wire/wire.h"

#define EVENT_END "\xfe\xfd"

enum {
    AGENTS = 3, /* the first peers, which are registered before the first event */
    PEERS = 6,
    EPOCH = 1,
};

enum event {
    EVENT_MESSAGE,   /* the payload, as it is */
    EVENT_ANSWER,    /* an agent answers its oldest Run or Open; the payload overrides fields */
    EVENT_SETTLE,    /* the agents and the disk finish all that they were asked */
    EVENT_TICK,      /* the payload's length is the time that has passed, in ticks */
    EVENT_WRITTEN,   /* a payload makes the write fail */
    EVENT_RECONNECT, /* the payload's first byte is the rights that the new connection lacks */
    EVENT_STOP_READING,
    EVENT_COUNT
};

/* How many jobs of the last input its clients saw succeed. */
extern int jobs_done;

/* With the version and the epoch that the daemon expects. */
ProtobufCBinaryData pack_current(struct arena *arena, Wire__ToDaemon *message);
Wire__Register *make_registration(struct arena *arena, int rank);
/* Of a checkpoint with two tied tensors. */
Wire__Manifest *make_manifest(struct arena *arena);

#endif
