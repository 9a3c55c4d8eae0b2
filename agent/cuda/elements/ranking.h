/* Finds the best elements of each line of a view, in order, in stages that each keep many threads
 * busy.
 *
 * A thread sifts a share of a line down to a short sorted list. If few are wanted, the lists are
 * sifted in turn until one is left. Otherwise they are merged in pairs. */
#ifndef AGENT_CUDA_ELEMENTS_RANKING_H
#define AGENT_CUDA_ELEMENTS_RANKING_H

#include "agent/cuda/elements/ranking_kernels.h"

/* Whether STAGE_BYTES of scratch memory are enough to rank the lines. If not, the caller should
 * rank them in batches. */
bool ranking_fits(const struct lines *lines, int64_t wanted);
/* Leaves one sorted list for each line in the pool's scratch memory. Each is at least `wanted`
 * long. */
bool ranking_run(struct device *device, const struct lines *lines, int64_t wanted,
                 struct lists *result, struct error *error);

#endif
