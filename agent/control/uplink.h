/* The agent's socket to the daemon, which keeps connecting whatever went wrong: an agent that is
 * refused or cut off still has its shards. It is used under the control's lock. */
#ifndef AGENT_CONTROL_UPLINK_H
#define AGENT_CONTROL_UPLINK_H

#include "agent/base/options.h"
#include "proto/wire/dial.h"

struct uplink {
    const struct options *options;
    void *context, *socket, *monitor;
    bool must_dial;
    enum refusal refusal;   /* since the last beat */
    struct error complaint; /* the last one logged; its code is 0 once a handshake has succeeded */
};

/* The caller closes the uplink even if this fails. */
bool uplink_open(struct uplink *uplink, const struct options *options, struct error *error);
/* Waits briefly for the last messages to leave. Closing it again does nothing. */
void uplink_close(struct uplink *uplink);
/* Reads the monitor's events. Returns true if a connection has just come up. */
bool uplink_notice(struct uplink *uplink);
/* Logs why the daemon refuses the connection, and dials again. The control calls this at each beat.
 * It returns false for as long as the connection is refused. */
bool uplink_tend(struct uplink *uplink);

#endif
