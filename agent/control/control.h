/* The control thread registers with the daemon, sends heartbeats, and passes orders and reports
 * through the mailbox. It never touches the device, so it answers whatever the executor is doing.
 * The executor and the agent's errands both use it, so it must outlive them. */
#ifndef AGENT_CONTROL_CONTROL_H
#define AGENT_CONTROL_CONTROL_H

#include "agent/base/agent.h"
#include "agent/control/mailbox.h"

enum {
    MAX_ABORT_SECONDS = 30
};

enum control_end {
    CONTROL_SIGNALLED,
    CONTROL_REJECTED,
    /* The daemon would refuse the same settings again, so a restart is of no use. */
    CONTROL_MISCONFIGURED,
    /* The device is spoiled or the executor is stuck, so nothing may wait for either. */
    CONTROL_BROKEN,
};

/* `signals` is a descriptor that becomes readable when the agent is to stop. The caller keeps all
 * the arguments, which must outlive the result. */
struct control *control_create(struct agent *agent, struct mailbox *mailbox,
                               const char *data_endpoint, int signals, struct error *error);
/* Serves until the agent must exit, logs why, says goodbye, and waits briefly for the last
 * messages to leave. */
enum control_end control_serve(struct control *control);
/* Moves all that can be moved between the mailbox and the daemon, without blocking. The executor
 * calls this, so that a small job wakes no other thread. */
void control_exchange(struct control *control);
void control_destroy(struct control *control);

#endif
