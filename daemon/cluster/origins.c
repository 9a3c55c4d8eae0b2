/* Every load and save leaves the checksums of what passed, so a file can stand in for a replica. */
#include <stdlib.h>

#include "daemon/cluster/repair.h"
#include "daemon/planner/slabs.h"

struct extent {
    uint32_t file;
    Wire__Span span;
};

static int compare_extents(const void *left, const void *right)
{
    const struct extent *a = left;
    const struct extent *b = right;
    if (a->file != b->file)
        return a->file < b->file ? -1 : 1;
    return (a->span.offset > b->span.offset) - (a->span.offset < b->span.offset);
}

static bool is_possible(int64_t offset, int64_t bytes)
{
    return offset >= 0 && offset <= INT64_MAX / 2 && bytes > 0 && bytes <= MAX_FILE_STEP_BYTES;
}

struct extents extents_of_run(struct arena *arena, const struct run *run)
{
    const struct plan *plan = run->prepared->plan;
    size_t total = 0;
    for (size_t r = 0; r < plan->rank_count; r++)
        total += run->reports[r]->n_extents;
    struct extents extents = {ARENA_ARRAY(arena, struct extent, total)};
    for (size_t r = 0; r < plan->rank_count; r++) {
        for (size_t i = 0; i < run->reports[r]->n_extents; i++) {
            const Wire__Extent *reported = run->reports[r]->extents[i];
            if (!is_possible(reported->offset, reported->bytes))
                continue;
            struct extent *extent = &extents.items[extents.count++];
            *extent = (struct extent){reported->file, WIRE__SPAN__INIT};
            extent->span.offset = reported->offset;
            extent->span.bytes = reported->bytes;
            extent->span.checksum = reported->checksum;
            extent->span.rank = plan->ranks[r].rank;
        }
    }
    qsort(extents.items, extents.count, sizeof *extents.items, compare_extents);
    return extents;
}

static int compare_with_place(const void *place, const void *extent)
{
    const struct extent *a = place;
    const struct extent *b = extent;
    bool inside = a->file == b->file && a->span.offset >= b->span.offset &&
                  a->span.offset - b->span.offset < b->span.bytes;
    return inside ? 0 : compare_extents(a, b);
}

/* The one that has this byte, if any. */
static Wire__Span *span_at(const struct extents *extents, uint32_t file, int64_t offset)
{
    const struct extent place = {file, {.offset = offset}};
    struct extent *found =
        bsearch(&place, extents->items, extents->count, sizeof place, compare_with_place);
    return found ? &found->span : NULL;
}

/* A file has the sum of a partial value's terms, from which no term can be had. */
static bool origin_suits(const Wire__Origin *origin, const struct layout *layout)
{
    if (layout->placement->partial || origin->dtype >= DTYPE_COUNT || origin->n_spans == 0 ||
        !is_possible(origin->offset, 1) ||
        (origin->dtype != layout->dtype &&
         !(dtype_is_float(origin->dtype) && dtype_is_float(layout->dtype))))
        return false;
    int64_t element = dtype_size(origin->dtype);
    int64_t end = origin->offset + shape_volume(&layout->shape) * element;
    int64_t covered = origin->offset;
    for (size_t i = 0; i < origin->n_spans; i++) {
        const Wire__Span *span = origin->spans[i];
        if (!is_possible(span->offset, span->bytes) || covered >= end ||
            (i == 0 ? span->offset > covered : span->offset != covered) ||
            span->offset + span->bytes <= covered || (span->offset - origin->offset) % element != 0)
            return false;
        covered = span->offset + span->bytes;
    }
    return covered >= end;
}

bool origin_set(struct resident *value, const Wire__Origin *origin)
{
    if (!origin_suits(origin, &value->layout))
        return false;
    free(value->packed_origin.data);
    value->packed_origin.len = wire__origin__get_packed_size(origin);
    value->packed_origin.data = heap_allocate(value->packed_origin.len, 1);
    wire__origin__pack(origin, value->packed_origin.data);
    return true;
}

const Wire__Origin *origin_of(struct arena *arena, const struct resident *value)
{
    const ProtobufCBinaryData *packed = &value->packed_origin;
    return packed->data ? wire_unpack(arena, &wire__origin__descriptor, packed->data, packed->len)
                        : NULL;
}

void origin_record(struct cluster *cluster, struct resident *value, const struct extents *extents,
                   const char *path, const struct file_place *place)
{
    Wire__Origin origin = WIRE__ORIGIN__INIT;
    origin.path = (char *)path;
    origin.offset = place->offset;
    origin.dtype = place->dtype;
    int64_t end = place->offset + shape_bytes(&value->layout.shape, place->dtype);
    for (int64_t at = place->offset; at < end;) {
        Wire__Span *span = span_at(extents, place->file, at);
        if (!span)
            return;
        *ARENA_APPEND(cluster->arena, origin.spans, origin.n_spans) = span;
        at = span->offset + span->bytes;
    }
    if (origin_set(value, &origin))
        resident_note_trouble(value, NULL);
}

bool origin_is_refuted(const Wire__Origin *origin, const struct extents *extents)
{
    for (size_t i = 0; i < origin->n_spans; i++) {
        const Wire__Span *span = origin->spans[i];
        const Wire__Span *now = span_at(extents, 0, span->offset);
        if (now && now->offset == span->offset && now->bytes == span->bytes &&
            now->checksum != span->checksum)
            return true;
    }
    return false;
}
