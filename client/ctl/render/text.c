#include "client/ctl/render/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "proto/base/utf8.h"

enum {
    BRIEF_CHARACTERS = 22
};

void words_add(struct arena *arena, struct words *words, const char *word)
{
    static const char *none[] = {NULL};
    words->items =
        arena_grow(arena, words->count ? words->items : none, words->count + 1, sizeof word);
    words->items[words->count++] = word;
}

static int compare_words(const void *left, const void *right)
{
    return strverscmp(*(const char *const *)left, *(const char *const *)right);
}

void words_sort_unique(struct words *words)
{
    if (words->count == 0)
        return;
    qsort(words->items, words->count, sizeof *words->items, compare_words);
    size_t kept = 1;
    for (size_t i = 1; i < words->count; i++)
        if (strcmp(words->items[i], words->items[kept - 1]) != 0)
            words->items[kept++] = words->items[i];
    words->count = kept;
}

void numbers_add(struct arena *arena, struct numbers *numbers, uint32_t number)
{
    *ARENA_APPEND(arena, numbers->items, numbers->count) = number;
}

const char *text_join(struct arena *arena, const char *text, const char *separator,
                      const char *more)
{
    return arena_format(arena, "%s%s%s", text, *text && *more ? separator : "", more);
}

const char *text_safe(struct arena *arena, const char *text)
{
    static const char named[] = "\n\r\t", names[] = "nrt";
    char *safe = arena_allocate(arena, strlen(text) + 1, strlen("\\xff"));
    for (char *end = safe; *text;) {
        uint32_t code_point;
        int length = utf8_decode(text, &code_point);
        const char *name = strchr(named, *text);
        if (name)
            end += sprintf(end, "\\%c", names[name - named]);
        else if (length > 0 && !utf8_is_control(code_point))
            end = mempcpy(end, text, (size_t)length);
        else if (length > 1)
            end += sprintf(end, "\\u%04" PRIx32, code_point);
        else
            end += sprintf(end, "\\x%02x", (unsigned char)*text);
        text += length ? length : 1;
    }
    return safe;
}

int text_width(const char *text)
{
    int width = 0;
    while (*text) {
        uint32_t code_point;
        int length = utf8_decode(text, &code_point);
        int columns = wcwidth((wchar_t)code_point);
        width += columns < 0 ? 1 : columns;
        text += length ? length : 1;
    }
    return width;
}

const char *count_text(struct arena *arena, int64_t count, const char *noun)
{
    return arena_format(arena, "%" PRId64 " %s%s", count, noun, count == 1 ? "" : "s");
}

const char *dims_text(struct arena *arena, const int64_t *shape, size_t count)
{
    const char *text = "";
    for (size_t i = 0; i < count; i++)
        text = arena_format(arena, "%s%s%" PRId64, text, i ? ", " : "", shape[i]);
    return arena_format(arena, "[%s]", text);
}

const char *ranges_text(struct arena *arena, const uint32_t *numbers, size_t count)
{
    char *text = arena_allocate(arena, count + 1, sizeof "4294967295");
    char *end = text;
    for (size_t first = 0, last = 0; first < count; first = ++last) {
        while (last + 1 < count && numbers[last + 1] == numbers[last] + 1)
            last++;
        end += sprintf(end, "%s%" PRIu32, first ? "," : "", numbers[first]);
        if (last > first)
            end += sprintf(end, "-%" PRIu32, numbers[last]);
    }
    return text;
}

const char *ranges_brief(struct arena *arena, const uint32_t *numbers, size_t count)
{
    const char *text = ranges_text(arena, numbers, count);
    if (strlen(text) <= BRIEF_CHARACTERS)
        return text;
    const char *ending = arena_format(arena, "... (%zu)", count);
    const char *comma = memrchr(text, ',', BRIEF_CHARACTERS - strlen(ending));
    return arena_format(arena, "%.*s%s", comma ? (int)(comma - text) + 1 : 0, text, ending);
}

const char *numbered_text(struct arena *arena, const char *noun, const uint32_t *numbers,
                          size_t count)
{
    return arena_format(arena, "%s%s %s", noun, count == 1 ? "" : "s",
                        ranges_text(arena, numbers, count));
}
