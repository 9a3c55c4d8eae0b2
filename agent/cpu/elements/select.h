/* The primitive select of agent/backend.h, which finds the k best elements of each row. */
#ifndef AGENT_CPU_ELEMENTS_SELECT_H
#define AGENT_CPU_ELEMENTS_SELECT_H

#include "agent/backend.h"

bool select_run(struct device *device, const struct selection *selection, struct error *error);

#endif
