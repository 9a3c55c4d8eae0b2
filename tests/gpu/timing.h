/* What the programs that time the back end share. Any failure ends the program. */
#ifndef TESTS_GPU_TIMING_H
#define TESTS_GPU_TIMING_H

#include <stdio.h>

#include "tests/backend/perform.h"

extern const struct backend *backend;
extern struct device *device;
extern struct error failure;

void require(bool ok, const char *message);
#define OURS(call) require((call), failure.message)

/* Opens cuda:0, which sends stdout to stderr, and returns the stdout that there was. */
FILE *timing_open(struct device_facts *facts);
/* The seconds for one run, from the first round of them that lasts long enough to tell. */
double measure(void (*run)(void *context, int count), void *context);

#endif
