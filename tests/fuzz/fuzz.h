/* What a fuzz target defines. It is linked either to libFuzzer or to driver.c. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/base/arena.h"

/* Returns 0, whether or not the input is refused. A broken promise stops the process. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
/* Calls `add` with valid inputs. The arena outlasts them. */
void fuzz_make_seeds(struct arena *arena, void (*add)(const void *data, size_t size));

/* `detail` is text that helps to explain a failure. */
#define REQUIRE(condition, detail)                                                                 \
    ((condition)                                                                                   \
         ? (void)0                                                                                 \
         : (fprintf(stderr, "%s:%d: not true: %s (%s)\n", __FILE__, __LINE__, #condition, detail), \
            abort()))

#endif
