/* When the daemon may take an agent for down. This follows from the network alone.
 *
 * An absence begins when the connection on which the agent was welcomed ends, or when a freeze or a
 * partition has kept the agent silent for the heartbeat time-out. It ends with the next Welcome. */
#ifndef TESTS_SIMULATION_CHECKS_ABSENCES_H
#define TESTS_SIMULATION_CHECKS_ABSENCES_H

#include "tests/simulation/model/network.h"

struct presence {
    const struct link *link; /* The running daemon last welcomed the agent on this link. */
    uint64_t incarnation;
    int64_t last_heard;
    enum cause silenced_by; /* A freeze or a partition since `last_heard`. */
    bool is_overdue;
};

void absences_note_new_daemon(void);
void absences_note_welcome(const struct link *link, uint64_t incarnation);
void absences_note_message(const struct link *link, const struct packet *packet);
/* Runs before the daemon learns that time has passed. */
void absences_note_tick(void);
/* Returns the fault that keeps the agent away, or CAUSE_NONE. */
enum cause absence_of(int agent);
/* Returns the fault that keeps the first absent one of these agents away, or CAUSE_NONE. */
enum cause absence_among(unsigned agents);
/* Requires that each rank that the daemon takes for down is absent. */
void absences_audit(void);

#endif
