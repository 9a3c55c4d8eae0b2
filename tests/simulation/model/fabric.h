/* Communicators, as their members see them. A transfer ends when all who take part have come to
 * it. */
#ifndef TESTS_SIMULATION_MODEL_FABRIC_H
#define TESTS_SIMULATION_MODEL_FABRIC_H

#include "tests/simulation/model/agent.h"

enum meeting {
    MEETING_WAITS,
    MEETING_DONE,
    MEETING_BROKEN, /* A member that is waited for has left. */
};

void fabric_open(const struct agent *agent, const Wire__Open *open);
enum meeting fabric_connect(const struct agent *agent, uint64_t id);
void fabric_post(const struct agent *agent, const Wire__Communicate *step);
/* When this returns MEETING_DONE, the step's targets hold what they were to receive. */
enum meeting fabric_poll(const struct agent *agent, const Wire__Communicate *step);
/* Closes the agent's end of a communicator, or of all if the id is 0. */
void fabric_leave(const struct agent *agent, uint64_t id);
/* Returns how many communicators the agent has open. */
int fabric_seats_of(const struct agent *agent);

#endif
