/* Memory for one request or one plan, freed all at once.
 *
 * This is for metadata, whose size the limits bound, so running out stops the process. Tensor
 * data never comes from here. A zeroed struct arena is an empty one. */
#ifndef PROTO_BASE_ARENA_H
#define PROTO_BASE_ARENA_H

#include <setjmp.h>
#include <stddef.h>

/* Bounds what several arenas hold together, where no limit on the input bounds it, as in planning.
 * While there is an `escape`, an allocation that would pass the limit jumps there instead. */
struct allowance {
    size_t used, limit;
    jmp_buf *escape;
};

struct arena {
    struct arena_block *blocks;
    size_t bytes;                /* the size of all its blocks */
    struct allowance *allowance; /* may be NULL */
};

/* The memory is zeroed and aligned for any type, and the result is never NULL. */
__attribute__((returns_nonnull)) void *arena_allocate(struct arena *arena, size_t count,
                                                      size_t size);
__attribute__((returns_nonnull)) void *arena_copy(struct arena *arena, const void *data,
                                                  size_t size);
__attribute__((returns_nonnull)) char *arena_string(struct arena *arena, const char *text);
__attribute__((returns_nonnull, format(printf, 2, 3))) char *arena_format(struct arena *arena,
                                                                          const char *format, ...);
/* Leaves the arena empty and ready for use. */
void arena_free(struct arena *arena);
/* Empties an arena that will be filled again, and keeps a block of a bounded size for that. The
 * arena may not live in one of its own blocks. */
void arena_reset(struct arena *arena);
/* Frees what `to` holds, and gives it what `from` holds. `from` is left empty. */
void arena_move(struct arena *to, struct arena *from);

/* Returns `items`, or a copy of them, with room for one more than `count`. */
__attribute__((returns_nonnull)) void *arena_grow(struct arena *arena, void *items, size_t count,
                                                  size_t size);

#define ARENA_ARRAY(arena, type, count) ((type *)arena_allocate(arena, count, sizeof(type)))
#define ARENA_NEW(arena, type) ARENA_ARRAY(arena, type, 1)
/* Adds an element to an array that only ever grew this way, and gives its address. */
#define ARENA_APPEND(arena, items, count)                                                          \
    ((items) = arena_grow(arena, items, count, sizeof *(items)), &(items)[(count)++])

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* These are for metadata that outlives a request, and never fail either. Release it with free(). */
__attribute__((returns_nonnull)) void *heap_allocate(size_t count, size_t size);
__attribute__((returns_nonnull)) char *heap_string(const char *text);

#endif
