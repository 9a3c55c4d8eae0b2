/* Gives disk.c to the processes that a test starts from now on. */
#ifndef TESTS_CLUSTER_STUCK_PRELOAD_H
#define TESTS_CLUSTER_STUCK_PRELOAD_H

#include <stdlib.h>
#include <string.h>

#include "tests/cluster/support/checkpoint.h"

static inline void preload_stuck_disk(void)
{
    setenv("LD_PRELOAD", STUCK_DISK, 1);
    setenv("TSHARD_TEST_STUCK_FOLDER", TEXT("%.*s", (int)strlen(test_path("")) - 1, test_path("")),
           1);
    const char *options = getenv("ASAN_OPTIONS");
    setenv("ASAN_OPTIONS", TEXT("verify_asan_link_order=0:%s", options ? options : ""), 1);
}

#endif
