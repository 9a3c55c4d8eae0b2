/* UTF-8, for code that cuts, counts or shows text. */
#ifndef PROTO_BASE_UTF8_H
#define PROTO_BASE_UTF8_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Returns whether a byte is any but the first of its character. */
static inline bool utf8_is_continuation(unsigned char byte)
{
    return (byte & 0xc0) == 0x80;
}

/* Decodes the first character, which must exist. Returns its length, or 0 if it is malformed. */
int utf8_decode(const char *text, uint32_t *code_point);
bool utf8_is_valid(const char *text);
/* Returns 3 if the bytes start with a byte order mark, which is that long, and otherwise 0. */
size_t utf8_mark_length(const void *data, size_t size);
/* This is true of C0 and C1 controls, and of the marks that reorder or break a line. */
bool utf8_is_control(uint32_t code_point);

#endif
