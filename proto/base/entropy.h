/* Random bytes from the system, for keys and for ids that must not repeat. */
#ifndef PROTO_BASE_ENTROPY_H
#define PROTO_BASE_ENTROPY_H

#include <stddef.h>
#include <sys/random.h>

#include "proto/base/error.h"

/* `size` is at most 256, since getrandom() never cuts so few bytes short. */
static inline bool entropy_fill(void *data, size_t size, struct error *error)
{
    return getrandom(data, size, 0) == (ssize_t)size ||
           fail(error, ERROR_SYSTEM, "the system gives no random numbers");
}

#endif
