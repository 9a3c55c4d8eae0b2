/* Sizes and durations as people write them, and the clock. */
#ifndef PROTO_BASE_UNITS_H
#define PROTO_BASE_UNITS_H

#include <stdint.h>

#include "proto/base/error.h"

struct units_text {
    char text[32];
};

/* Parses "4096", "100MiB", "5GB" or "1.5 GiB". A bare K, M, G or T is binary, as in nccl-tests. */
bool size_parse(const char *text, int64_t *bytes, struct error *error);
/* Writes "147.2 MiB". */
struct units_text size_text(int64_t bytes);

/* Parses "30s", "500ms", "10m" or "2h". A bare number is seconds. */
bool duration_parse(const char *text, int64_t *milliseconds, struct error *error);
/* Writes "1.25 ms". */
struct units_text duration_text(double seconds);

/* These read the monotonic clock. */
int64_t clock_nanoseconds(void);
int64_t clock_milliseconds(void);

#endif
