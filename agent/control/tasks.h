/* A task is a run without a plan, such as inspecting a checkpoint or publishing one. It needs
 * neither the device nor a peer, so it is an errand: it does not wait for the executor, and the
 * executor does not wait for it. These calls are for whoever holds the control thread's lock. */
#ifndef AGENT_CONTROL_TASKS_H
#define AGENT_CONTROL_TASKS_H

#include "agent/base/agent.h"
#include "agent/control/mailbox.h"

/* The arguments must outlive the result, which must outlive the agent's errands. */
struct tasks *tasks_create(struct agent *agent, struct mailbox *mailbox);
void tasks_destroy(struct tasks *tasks);

/* Takes a Run with a task, or a Discard. A Run is answered through the mailbox. */
void tasks_start(struct tasks *tasks, struct order *order);
/* Abandons every errand, and has the folders of unfinished saves removed. */
void tasks_abandon_all(struct tasks *tasks);

#endif
