/* What an agent can find out about its host, for `tshardctl doctor`. */
#ifndef AGENT_CONTROL_CHECKUP_H
#define AGENT_CONTROL_CHECKUP_H

#include "agent/base/agent.h"

/* Adds the findings to `done`. They live in the arena. */
void checkup_examine(struct arena *arena, const struct options *options,
                     const struct device_facts *facts, Wire__Done *done);

#endif
