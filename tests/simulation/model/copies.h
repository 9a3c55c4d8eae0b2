/* A copy of the daemon's state folder, and daemons that are started on it. */
#ifndef TESTS_SIMULATION_MODEL_COPIES_H
#define TESTS_SIMULATION_MODEL_COPIES_H

#include "tests/simulation/model/world.h"

/* Copies the disk as it is, under the running daemon, in place of the last copy. */
void copy_take(void);
void copy_discard(void);
/* Starts a daemon on the copy, with new clients, and has the agents dial it. The caller has ended
 * the real daemon. */
void copy_enter(void);
/* Kills that daemon, and starts one on the real folder again. */
void copy_leave(void);
bool copy_is_in_use(void);
/* Ends the daemon, enters the copy, does random work there, and leaves. It does nothing if no copy
 * has been taken. */
void copy_visit(void);
/* Handles a refusal that tells the agent to keep its shards and wait. The real daemon may send that
 * only to an agent that has followed the copy, and the operator then restarts the agent. */
void copy_hear_refusal(struct agent *agent, const Wire__Rejected *rejected);

#endif
