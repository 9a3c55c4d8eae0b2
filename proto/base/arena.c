#include "proto/base/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    FIRST_BLOCK = 512,
    LARGEST_BLOCK = 1 << 20,
};

/* AddressSanitizer sees an overrun only at the end of a block. */
#ifdef TSHARD_FUZZING
#define SHARES_BLOCKS 0
#else
#define SHARES_BLOCKS 1
#endif

struct arena_block {
    struct arena_block *next;
    size_t used, size;
    alignas(max_align_t) char data[];
};

void *heap_allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        abort();
    return memory;
}

char *heap_string(const char *text)
{
    size_t size = strlen(text) + 1;
    return memcpy(heap_allocate(1, size), text, size);
}

static void charge(struct allowance *allowance, size_t bytes)
{
    if (allowance->escape && allowance->used + bytes > allowance->limit)
        longjmp(*allowance->escape, 1);
    allowance->used += bytes;
}

/* This is kept out of line, so that the common allocation saves no registers. */
__attribute__((noinline)) static void *allocate_in_new_block(struct arena *arena, size_t bytes)
{
    size_t room = arena->bytes < LARGEST_BLOCK ? arena->bytes + FIRST_BLOCK : LARGEST_BLOCK;
    room = room < bytes || !SHARES_BLOCKS ? bytes : room;
    if (arena->allowance)
        charge(arena->allowance, room);
    struct arena_block *block = heap_allocate(1, sizeof *block + room);
    *block = (struct arena_block){arena->blocks, bytes, room};
    arena->blocks = block;
    arena->bytes += room;
    return block->data;
}

void *arena_allocate(struct arena *arena, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > (size_t)-1 / 2)
        abort();
    if (SHARES_BLOCKS)
        bytes = (bytes + alignof(max_align_t) - 1) / alignof(max_align_t) * alignof(max_align_t);
    struct arena_block *block = arena->blocks;
    if (!block || block->size - block->used < bytes)
        return allocate_in_new_block(arena, bytes);
    block->used += bytes;
    return block->data + block->used - bytes;
}

void *arena_copy(struct arena *arena, const void *data, size_t size)
{
    void *copy = arena_allocate(arena, 1, size);
    return size ? memcpy(copy, data, size) : copy;
}

char *arena_string(struct arena *arena, const char *text)
{
    return arena_copy(arena, text, strlen(text) + 1);
}

char *arena_format(struct arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = arena_allocate(arena, 1, size);
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

void *arena_grow(struct arena *arena, void *items, size_t count, size_t size)
{
    /* The capacity is the next power of two, so it needs no field. */
    if (count & (count - 1))
        return items;
    void *grown = arena_allocate(arena, count ? 2 * count : 1, size);
    return count ? memcpy(grown, items, count * size) : grown;
}

void arena_free(struct arena *arena)
{
    struct arena_block *block = arena->blocks;
    /* The arena is reset first, because it may itself live in one of its blocks. */
    if (arena->allowance)
        arena->allowance->used -= arena->bytes;
    *arena = (struct arena){.allowance = arena->allowance};
    while (block) {
        struct arena_block *next = block->next;
        free(block);
        block = next;
    }
}

void arena_move(struct arena *to, struct arena *from)
{
    arena_free(to);
    *to = *from;
    *from = (struct arena){.allowance = from->allowance};
}

void arena_reset(struct arena *arena)
{
    struct arena_block *block = arena->blocks;
    if (!block || block->size > LARGEST_BLOCK || !SHARES_BLOCKS) {
        arena_free(arena);
        return;
    }
    arena->blocks = block->next;
    arena->bytes -= block->size;
    arena_free(arena);
    memset(block->data, 0, block->used);
    *block = (struct arena_block){.size = block->size};
    arena->blocks = block;
    arena->bytes = block->size;
}
