/* What this process has asked of cuBLASLt so far. */
#ifndef TESTS_GPU_STANDIN_TALLY_H
#define TESTS_GPU_STANDIN_TALLY_H

#include <stdint.h>

struct matmul_tally {
    uint64_t heuristics, bias_epilogues;
    uint64_t multiplies;
    /* The multiplications of those products that break the manual's rule for the best use of tensor
     * cores. */
    uint64_t unaligned_multiplies;
};

extern struct matmul_tally standin_matmul_tally;

#endif
