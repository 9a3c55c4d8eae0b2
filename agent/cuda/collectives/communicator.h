/* The calls of agent/backend.h that form and close communicators. NCCL's communicators are made
 * non-blocking, since only those can be aborted safely. Member 0's card is NCCL's unique ID, and
 * the other cards are empty. */
#ifndef AGENT_CUDA_COLLECTIVES_COMMUNICATOR_H
#define AGENT_CUDA_COLLECTIVES_COMMUNICATOR_H

#include "agent/cuda/device/device.h"

struct communicator {
    struct watch watch;
    ncclUniqueId id;
    int member, size;
};

/* Sets NCCL's environment variables. NCCL reads them once, so call this before any call of NCCL. */
void communicators_configure(const char *interface);

struct communicator *communicator_open(struct device *device, int member, int size, bool one_node,
                                       struct card *card, struct error *error);
bool communicator_connect(struct device *device, struct communicator *communicator,
                          const struct card *cards, struct error *error);
void communicators_close(struct device *device, struct communicator **communicators, size_t count);

#endif
