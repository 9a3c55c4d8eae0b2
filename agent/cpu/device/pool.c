#include "agent/cpu/device/pool.h"

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <utlist.h>

#include "proto/base/units.h"

enum {
    ALIGNMENT = 256,
    SMALL_BYTES = 64 << 10,
    HUGE_PAGE_BYTES = 2 << 20,
    /* The footprint may pass the peak by this much, so that a little fragmentation costs no page
     * faults. */
    SLACK_BYTES = 4 << 20,
};

/* An extent is either a buffer in use or a range of kept pages. */
struct extent {
    struct buffer buffer;
    struct extent *prev, *next;
};

struct pool {
    pthread_mutex_t lock;
    struct extent *kept; /* the least recently released comes first */
    int64_t kept_bytes, used_bytes, peak_bytes;
    int64_t small_freed_bytes; /* freed bytes that malloc() may still hold */
};

struct pool *pool_create(void)
{
    struct pool *pool = calloc(1, sizeof *pool);
    if (pool)
        pthread_mutex_init(&pool->lock, NULL);
    return pool;
}

void pool_destroy(struct pool *pool)
{
    pool_trim(pool);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

/* Returns the memory that a buffer of this size really takes. */
static int64_t footprint(int64_t bytes)
{
    int64_t grain = bytes > SMALL_BYTES ? getpagesize() : ALIGNMENT;
    return (max64(bytes, 1) + grain - 1) / grain * grain;
}

static char *take_front(struct pool *pool, struct extent *extent, int64_t bytes)
{
    char *data = extent->buffer.data;
    extent->buffer.data += bytes;
    extent->buffer.bytes -= bytes;
    pool->kept_bytes -= bytes;
    if (extent->buffer.bytes == 0) {
        DL_DELETE(pool->kept, extent);
        free(extent);
    }
    return data;
}

static void keep_at_most(struct pool *pool, int64_t bytes)
{
    while (pool->kept && pool->kept_bytes > bytes) {
        int64_t excess = footprint(max64(pool->kept_bytes - bytes, SMALL_BYTES + 1));
        excess = min64(excess, pool->kept->buffer.bytes);
        munmap(take_front(pool, pool->kept, excess), (size_t)excess);
    }
}

/* Gives memory back, so that asking the system for `bytes` more stays within the peak. */
static void make_room(struct pool *pool, int64_t bytes)
{
    keep_at_most(pool, max64(pool->peak_bytes - pool->used_bytes - bytes, 0) + SLACK_BYTES);
    if (bytes > SMALL_BYTES && pool->small_freed_bytes > SLACK_BYTES) {
        malloc_trim(0);
        pool->small_freed_bytes = 0;
    }
}

static char *map_pages(int64_t bytes)
{
    /* Huge pages need aligned addresses, which only newer kernels pick by themselves. */
    size_t extra = bytes >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : 0;
    char *start =
        mmap(NULL, bytes + extra, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    if (extra == 0)
        return start;
    size_t before = -(uintptr_t)start % HUGE_PAGE_BYTES;
    if (before > 0)
        munmap(start, before);
    munmap(start + before + bytes, extra - before);
    madvise(start + before, (size_t)bytes, MADV_HUGEPAGE);
    return start + before;
}

static char *obtain(struct pool *pool, int64_t bytes)
{
    if (bytes <= SMALL_BYTES) {
        make_room(pool, bytes);
        pool->small_freed_bytes = max64(pool->small_freed_bytes - bytes, 0);
        return aligned_alloc(ALIGNMENT, (size_t)bytes);
    }
    struct extent *extent, *best = NULL;
    DL_FOREACH (pool->kept, extent)
        if (extent->buffer.bytes >= bytes && (!best || extent->buffer.bytes <= best->buffer.bytes))
            best = extent;
    if (best)
        return take_front(pool, best, bytes);
    make_room(pool, bytes);
    return map_pages(bytes);
}

struct buffer *pool_allocate(struct pool *pool, int64_t bytes, struct error *error)
{
    struct extent *extent = malloc(sizeof *extent);
    pthread_mutex_lock(&pool->lock);
    char *data = extent ? obtain(pool, footprint(bytes)) : NULL;
    if (data) {
        pool->used_bytes += footprint(bytes);
        pool->peak_bytes = max64(pool->peak_bytes, pool->used_bytes);
    } else {
        error_set(error, ERROR_MEMORY,
                  "cannot allocate %s with %s in use: %s; set --memory to what this host can spare",
                  size_text(bytes).text, size_text(pool->used_bytes).text, strerror(errno));
    }
    pthread_mutex_unlock(&pool->lock);
    if (!data) {
        free(extent);
        return NULL;
    }
    extent->buffer = (struct buffer){data, bytes};
    return &extent->buffer;
}

static void keep(struct pool *pool, struct extent *extent)
{
    struct buffer *pages = &extent->buffer;
    struct extent *other, *following;
    DL_FOREACH_SAFE (pool->kept, other, following) {
        struct buffer beside = other->buffer;
        if (beside.data + beside.bytes == pages->data)
            pages->data = beside.data;
        else if (pages->data + pages->bytes != beside.data)
            continue;
        pages->bytes += beside.bytes;
        take_front(pool, other, beside.bytes);
    }
    DL_APPEND(pool->kept, extent);
    pool->kept_bytes += pages->bytes;
}

void pool_release(struct pool *pool, struct buffer *buffer)
{
    struct extent *extent = (struct extent *)buffer;
    buffer->bytes = footprint(buffer->bytes);
    pthread_mutex_lock(&pool->lock);
    pool->used_bytes -= buffer->bytes;
    if (buffer->bytes > SMALL_BYTES) {
        keep(pool, extent);
    } else {
        pool->small_freed_bytes += buffer->bytes;
        free(buffer->data);
        free(extent);
    }
    pthread_mutex_unlock(&pool->lock);
}

void pool_trim(struct pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    keep_at_most(pool, 0);
    pool->peak_bytes = pool->used_bytes;
    pool->small_freed_bytes = 0;
    pthread_mutex_unlock(&pool->lock);
    malloc_trim(0);
}
