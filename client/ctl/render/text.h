/* Makes text for people, and the lists that it is made from. All memory is the given arena's. */
#ifndef CLIENT_CTL_RENDER_TEXT_H
#define CLIENT_CTL_RENDER_TEXT_H

#include <stdint.h>

#include "proto/base/arena.h"
#include "proto/base/units.h"

struct words {
    const char **items;
    size_t count;
};

/* A list of ranks, of members or of a mesh's extents. */
struct numbers {
    uint32_t *items;
    size_t count;
};

/* These add to a list that has only ever grown this way. A NULL follows the last word. */
void words_add(struct arena *arena, struct words *words, const char *word);
void numbers_add(struct arena *arena, struct numbers *numbers, uint32_t number);
/* Sorts as strverscmp() does, and drops repeats. */
void words_sort_unique(struct words *words);

/* Puts the separator between two texts, unless one of them is empty. */
const char *text_join(struct arena *arena, const char *text, const char *separator,
                      const char *more);
/* Writes control characters and malformed bytes as \n, \x1b and the like. */
const char *text_safe(struct arena *arena, const char *text);
/* Returns how many columns safe text takes. */
int text_width(const char *text);

/* Writes "1 rank" or "3 ranks". */
const char *count_text(struct arena *arena, int64_t count, const char *noun);
/* Writes "[64, 512]". */
const char *dims_text(struct arena *arena, const int64_t *shape, size_t count);
/* Writes "3,2,0-1", keeping the order. */
const char *ranges_text(struct arena *arena, const uint32_t *numbers, size_t count);
/* Does the same, but cuts a long list short and adds its count: "0-6,8-20,... (503)". */
const char *ranges_brief(struct arena *arena, const uint32_t *numbers, size_t count);
/* Writes "rank 3" or "ranks 0-2". */
const char *numbered_text(struct arena *arena, const char *noun, const uint32_t *numbers,
                          size_t count);

static inline struct units_text milliseconds_text(int64_t milliseconds)
{
    return duration_text((double)milliseconds / 1e3);
}

#endif
