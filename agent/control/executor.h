/* The executor's thread carries out the daemon's orders one after another, on the device. */
#ifndef AGENT_CONTROL_EXECUTOR_H
#define AGENT_CONTROL_EXECUTOR_H

#include "agent/control/control.h"

/* The arguments must outlive the executor. */
struct executor *executor_start(struct agent *agent, struct mailbox *mailbox,
                                struct control *control, struct error *error);

/* Aborts its work, has it drop its communicators, and waits briefly for the agent's errands.
 * Returns false if any of that is still stuck after `seconds`: the process can then only exit. */
bool executor_stop(struct executor *executor, int seconds);

#endif
