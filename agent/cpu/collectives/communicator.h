/* The calls of agent/backend.h that form and close communicators. A member's card is the address of
 * its UCX worker. transport.h defines the struct, since the transport tends every worker. */
#ifndef AGENT_CPU_COLLECTIVES_COMMUNICATOR_H
#define AGENT_CPU_COLLECTIVES_COMMUNICATOR_H

#include "agent/backend.h"

struct communicator *communicator_open(struct device *device, int member, int size, bool one_node,
                                       struct card *card, struct error *error);
bool communicator_connect(struct device *device, struct communicator *communicator,
                          const struct card *cards, struct error *error);
void communicators_close(struct device *device, struct communicator **communicators, size_t count);

#endif
