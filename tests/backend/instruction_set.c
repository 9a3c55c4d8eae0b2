#include "tests/backend/instruction_set.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    STATUS_SKIPPED = 77
};

/* The processor is asked directly, so that the answer does not depend on the code under test. */
#ifdef __x86_64__
#define PROCESSOR_HAS(feature) __builtin_cpu_supports(feature)
#else
#define PROCESSOR_HAS(feature) false
#endif

static int number;

void instruction_set_apply(void)
{
    const char *asked = getenv("TSHARD_TEST_INSTRUCTION_SET");
    if (!asked || !*asked)
        return;
    /* oneDNN's cap holds for its own kernels and for the back end's loops. */
    const struct {
        const char *name, *cap;
        bool present;
    } sets[] = {
        {"baseline", "SSE41", true},
        {"avx2", "AVX2", PROCESSOR_HAS("avx2")},
        {"avx512", "AVX512_CORE",
         PROCESSOR_HAS("avx512bw") && PROCESSOR_HAS("avx512dq") && PROCESSOR_HAS("avx512vl")},
    };
    for (int i = 0; i < (int)(sizeof sets / sizeof *sets); i++) {
        if (strcmp(sets[i].name, asked) != 0)
            continue;
        if (!sets[i].present) {
            printf("SKIPPED the CPU back end's %s loops: this processor lacks that set\n", asked);
            exit(STATUS_SKIPPED);
        }
        setenv("ONEDNN_MAX_CPU_ISA", sets[i].cap, 1);
        number = i + 1;
        return;
    }
    fprintf(stderr, "TSHARD_TEST_INSTRUCTION_SET is %s; use baseline, avx2 or avx512\n", asked);
    exit(EXIT_FAILURE);
}

int instruction_set_number(void)
{
    return number;
}
