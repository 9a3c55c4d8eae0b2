/* The executor's thread: carries out the daemon's orders one after another, on the device. */
#ifndef AGENT_CONTROL_EXECUTOR_H
#define AGENT_CONTROL_EXECUTOR_H

#include "agent/base/agent.h"
#include "agent/control/mailbox.h"

struct executor *executor_start(struct agent *agent, struct mailbox *mailbox, struct error *error);

/* Aborts its work, has it drop its communicators, and waits briefly for the agent's errands. False
 * if any of that is still stuck after `seconds`: the process can then only exit. */
bool executor_stop(struct executor *executor, int seconds);

#endif
