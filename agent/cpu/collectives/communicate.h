/* The call of agent/backend.h that runs the transfers of one launch. */
#ifndef AGENT_CPU_COLLECTIVES_COMMUNICATE_H
#define AGENT_CPU_COLLECTIVES_COMMUNICATE_H

#include "agent/backend.h"

bool communicate(struct device *device, const struct transfer *transfers, size_t count,
                 struct error *error);

#endif
