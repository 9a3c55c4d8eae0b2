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

/* Of two entries, the one with the lower key is better. If the keys are equal, the lower position
 * is. */
struct entry {
    alignas(16) uint64_t key;
    int64_t position;
};

/* Where the smallest is preferred, an integer's key is its bits with this one flipped. */
#define KEY_SIGN (1ULL << 63)

/* The lines to rank. The view's last dim runs along a line, and `data` includes the view's
 * offset. */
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

/* Sifts `source` into `target`, or the lines themselves if `source` has no entries. */
bool kernel_sift(struct device *device, const struct lines *lines, const struct lists *source,
                 const struct lists *target, struct error *error);
bool kernel_merge(struct device *device, const struct lists *source, const struct lists *target,
                  struct error *error);
/* Writes the values and indices of the first `wanted` entries of each list, densely. */
bool kernel_pick(struct device *device, const struct lines *lines, const struct lists *lists,
                 int64_t wanted, char *values, int64_t *indices, struct error *error);

#endif
