#include "agent/cpu/collectives/uncached.h"

#include <stdlib.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum {
    LINE_BYTES = 64
};

void uncached_copy(void *target, const void *source, size_t bytes)
{
    char *out = target;
    const char *in = source;
#ifdef __SSE2__
    size_t head = -(uintptr_t)out % LINE_BYTES;
    if (bytes >= head + LINE_BYTES) {
        memcpy(out, in, head);
        out += head, in += head, bytes -= head;
        for (; bytes >= LINE_BYTES; out += LINE_BYTES, in += LINE_BYTES, bytes -= LINE_BYTES) {
#pragma GCC unroll 4
            for (int i = 0; i < LINE_BYTES; i += sizeof(__m128i))
                _mm_stream_si128((void *)(out + i), _mm_loadu_si128((const void *)(in + i)));
        }
        _mm_sfence();
    }
#endif
    memcpy(out, in, bytes);
}

struct landing {
    char *data;
    size_t bytes;
};

/* If there is no memory for the landing, the receive has no room and UCX fails it as truncated. */
static void *landing_create(void *context, void *data, size_t bytes)
{
    (void)context;
    struct landing *landing = malloc(sizeof *landing);
    if (landing)
        *landing = (struct landing){data, bytes};
    return landing;
}

static size_t landing_bytes(void *landing)
{
    return landing ? ((struct landing *)landing)->bytes : 0;
}

static ucs_status_t land(void *landing, size_t offset, const void *source, size_t bytes)
{
    uncached_copy(((struct landing *)landing)->data + offset, source, bytes);
    return UCS_OK;
}

ucs_status_t uncached_datatype_create(ucp_datatype_t *datatype)
{
    static const ucp_generic_dt_ops_t operations = {
        .start_unpack = landing_create,
        .packed_size = landing_bytes,
        .unpack = land,
        .finish = free,
    };
    return ucp_dt_create_generic(&operations, NULL, datatype);
}
