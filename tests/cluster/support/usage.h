/* What the processes of a test's cluster take from their host. */
#ifndef TESTS_CLUSTER_SUPPORT_USAGE_H
#define TESTS_CLUSTER_SUPPORT_USAGE_H

#include "tests/cluster/support/calls.h"

struct usage {
    int64_t bytes; /* resident, apart from files and shared memory */
    int descriptors;
};

/* A sanitizer holds freed memory back, so `bytes` then says nothing. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define USAGE_HAS_BYTES false
#else
#define USAGE_HAS_BYTES true
#endif

enum {
    THE_DAEMON = -1
};

/* Of a rank's agent, or of THE_DAEMON. The endpoint must be a Unix socket. */
pid_t pid_of(int rank);
struct usage usage_of(pid_t pid);
/* Until the process has no more than these. */
void await_descriptors(pid_t pid, int most);

#endif
