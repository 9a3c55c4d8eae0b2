/* A run that has reported success, and whose deferred steps wait for the daemon's verdict.
 *
 * Those steps overwrite donated values, and an agent overwrites only what the daemon has freed. So
 * the verdict needs no message of its own: a commit frees the donors, and an undo frees the
 * outputs. A Welcome does the one or the other too, by what a restarted daemon finds on its disk.
 * For the executor's thread. */
#ifndef AGENT_EXECUTE_UPDATE_H
#define AGENT_EXECUTE_UPDATE_H

#include "agent/control/mailbox.h"
#include "agent/execute/run.h"

/* A zeroed one has no run. */
struct update {
    struct run *run;
    struct arena arena; /* of the order that brought the run, which may hold its plan */
};

/* Drops the run if it has been undone, and finishes it if it has been committed. With `is_needed`
 * it is finished in any case, in copies of the donors that are still held. No abort interrupts it.
 * After a failure the device must recover, and another call then goes on from the same step. */
bool update_settle(struct update *update, struct mailbox *mailbox, bool is_needed,
                   struct error *error);
/* For an agent that exits. */
void update_drop(struct update *update, bool device_is_spoiled);

#endif
