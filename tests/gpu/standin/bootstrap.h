/* How members find each other. As in NCCL, a unique ID names a listener in the process that made
 * it, and is good for one communicator. All sockets are abstract, so none leaves a file behind. */
#ifndef TESTS_GPU_STANDIN_BOOTSTRAP_H
#define TESTS_GPU_STANDIN_BOOTSTRAP_H

#include "tests/gpu/standin/link.h"

struct bootstrap;

/* Announces this member to the listener that `id` names. `links` has room for `size` links, and the
 * caller owns those that appear in it. */
struct bootstrap *bootstrap_create(const ncclUniqueId *id, int rank, int size, struct link **links);
/* Returns ncclInProgress until every link is there, which is for ever if a member has died. */
ncclResult_t bootstrap_poll(struct bootstrap *bootstrap);
void bootstrap_destroy(struct bootstrap *bootstrap);

/* Fails as NCCL's first call does if NCCL_SOCKET_IFNAME matches no interface. */
ncclResult_t bootstrap_check_interface(void);

/* Sets the text of ncclGetLastError(), and returns `result`. communicator.c defines it. */
__attribute__((format(printf, 2, 3))) ncclResult_t nccl_warn(ncclResult_t result,
                                                             const char *format, ...);

#endif
