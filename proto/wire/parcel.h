/* Several small messages in one frame, which wakes the threads on its way only once.
 *
 * A frame that starts with a zero byte, as no packed message does, has messages that each follow
 * their length in two bytes, low byte first. Any other frame is one message. ZeroMQ's own messages
 * of many frames would not do: a reconnection between two frames trips an assertion in it. */
#ifndef PROTO_WIRE_PARCEL_H
#define PROTO_WIRE_PARCEL_H

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

enum {
    MAX_PARCEL_BYTES = 16 << 10 /* a parcel with only one message may be larger */
};

struct parcel {
    struct parcel *prev, *next; /* a utlist */
    void *owner;                /* for the sender's use */
    size_t count, size;
    uint8_t *data;
};

/* Packs the message into the list's last parcel, or else into a new last one. */
void parcels_add(struct parcel **list, const ProtobufCMessage *message);
ProtobufCBinaryData parcel_frame(const struct parcel *parcel);
/* The parcel must have left its list. */
void parcel_destroy(struct parcel *parcel);

/* Takes the frame's message at `*position`, which starts at 0, and moves past it. It returns false
 * at the end, or where the frame is cut short. */
bool parcel_next(const void *frame, size_t size, size_t *position, ProtobufCBinaryData *message);

#endif
