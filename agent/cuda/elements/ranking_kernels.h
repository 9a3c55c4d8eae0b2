/* The kernels of ranking.h, and the structs that they take. This header is C and C++. */
#ifndef AGENT_CUDA_ELEMENTS_RANKING_KERNELS_H
#define AGENT_CUDA_ELEMENTS_RANKING_KERNELS_H

#include <stdalign.h>

#include "proto/tensor/primitive.h"
#include "proto/tensor/view.h"

struct device;

enum {
    SIFTED = 8 /* the longest list that a thread keeps in its registers */
};

/* The lower key is the better, and of equal keys the lower position. */
struct entry {
    alignas(16) uint64_t key;
    int64_t position;
};

/* The key of an integer, where the smallest is preferred, is its bits with this one flipped. */
#define KEY_SIGN (1ULL << 63)

/* The view's last dim runs along a line, and its offset is included in `data`. */
struct lines {
    const char *data;
    struct view view;
    enum preference preference;
};

/* Each line has `count` entries, in sorted lists of `length`, of which the last may be shorter. */
struct lists {
    struct entry *entries;
    int64_t lines, count, length;
};

/* From `source` if it has entries, and otherwise from the lines themselves. */
bool kernel_sift(struct device *device, const struct lines *lines, const struct lists *source,
                 const struct lists *target, struct error *error);
bool kernel_merge(struct device *device, const struct lists *source, const struct lists *target,
                  struct error *error);
/* Writes the first `wanted` of each list, densely. */
bool kernel_pick(struct device *device, const struct lines *lines, const struct lists *lists,
                 int64_t wanted, char *values, int64_t *indices, struct error *error);

#endif
