/* The control thread: registers with the daemon, sends heartbeats, and passes orders and reports
 * through the mailbox. It never touches the device, so it answers whatever the executor does.
 * It is also the mailbox's courier, on the executor's thread, so it must outlive the executor. It
 * starts the agent's tasks, so it must outlive the errands too. */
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
void control_destroy(struct control *control);

#endif
