/* UTF-8, for code that cuts, counts or shows text. */
#ifndef PROTO_BASE_UTF8_H
#define PROTO_BASE_UTF8_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Whether a byte is any but the first of its character. */
static inline bool utf8_is_continuation(unsigned char byte)
{
    return (byte & 0xc0) == 0x80;
}

/* The length of the UTF-8 character at `text`, which is not empty; 0 if it is malformed. */
int utf8_decode(const char *text, uint32_t *code_point);
bool utf8_is_valid(const char *text);
/* The length of the byte order mark that these bytes start with: 3, or 0 if they have none. */
size_t utf8_mark_length(const void *data, size_t size);
/* C0 and C1 controls, and the marks that reorder or break a line. */
bool utf8_is_control(uint32_t code_point);

#endif
