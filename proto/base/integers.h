/* Arithmetic that C lacks for int64_t. */
#ifndef PROTO_BASE_INTEGERS_H
#define PROTO_BASE_INTEGERS_H

#include <stdint.h>

static inline int64_t divide_up(int64_t amount, int64_t unit)
{
    return (amount + unit - 1) / unit;
}

static inline int64_t min64(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t max64(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* Orders an array of int64_t for qsort(). */
static inline int compare64(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left;
    int64_t b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

#endif
