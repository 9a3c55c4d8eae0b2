/* UTF-8, for code that cuts or counts text. */
#ifndef PROTO_UTF8_H
#define PROTO_UTF8_H

#include <stdbool.h>

/* Whether a byte is any but the first of its character. */
static inline bool utf8_is_continuation(unsigned char byte)
{
    return (byte & 0xc0) == 0x80;
}

#endif
