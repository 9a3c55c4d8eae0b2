#include "proto/wire/parcel.h"

#include <stdlib.h>
#include <utlist.h>

#include "proto/base/arena.h"

enum {
    MARK_BYTES = 1,
    LENGTH_BYTES = 2,
};

void parcels_add(struct parcel **list, const ProtobufCMessage *message)
{
    size_t size = protobuf_c_message_get_packed_size(message);
    struct parcel *parcel = *list ? (*list)->prev : NULL;
    if (!parcel || parcel->size + LENGTH_BYTES + size > MAX_PARCEL_BYTES) {
        parcel = heap_allocate(1, sizeof *parcel);
        parcel->size = MARK_BYTES;
        // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a list's head always has a `prev`
        DL_APPEND(*list, parcel);
    }
    uint8_t *data = realloc(parcel->data, parcel->size + LENGTH_BYTES + size);
    if (!data)
        abort();
    data[0] = 0;
    /* A message too long for two bytes stays alone in its parcel, and is sent without a length. */
    data[parcel->size] = (uint8_t)size;
    data[parcel->size + 1] = (uint8_t)(size >> 8);
    protobuf_c_message_pack(message, data + parcel->size + LENGTH_BYTES);
    parcel->data = data;
    parcel->size += LENGTH_BYTES + size;
    parcel->count++;
}

ProtobufCBinaryData parcel_frame(const struct parcel *parcel)
{
    size_t skipped = parcel->count == 1 ? MARK_BYTES + LENGTH_BYTES : 0;
    return (ProtobufCBinaryData){parcel->size - skipped, parcel->data + skipped};
}

void parcel_destroy(struct parcel *parcel)
{
    free(parcel->data);
    free(parcel);
}

bool parcel_next(const void *frame, size_t size, size_t *position, ProtobufCBinaryData *message)
{
    uint8_t *data = (uint8_t *)frame;
    if (size == 0 || size > MAX_PARCEL_BYTES || data[0] != 0) {
        *message = (ProtobufCBinaryData){size, data};
        return (*position)++ == 0;
    }
    size_t start = (*position ? *position : MARK_BYTES) + LENGTH_BYTES;
    if (start > size)
        return false;
    *message = (ProtobufCBinaryData){data[start - 2] | (size_t)data[start - 1] << 8, data + start};
    *position = start + message->len;
    return *position <= size;
}
