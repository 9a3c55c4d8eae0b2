/* Why a value may lack a shard. A wound ties one fault to one agent's shard of one value, and heals
 * as soon as every member is present and has its shard of that value again. */
#ifndef TESTS_SIMULATION_CHECKS_WOUNDS_H
#define TESTS_SIMULATION_CHECKS_WOUNDS_H

#include "tests/simulation/checks/inside.h"
#include "tests/simulation/model/agent.h"

struct wound {
    uint64_t value;
    int agent;
    enum cause cause;
    bool is_fatal; /* The shard is destroyed. Otherwise it has only been out of reach. */
    bool has_healed;
    struct wound *next;
};

/* A value that the daemon has called lost at some time. */
struct loss {
    uint64_t value;
    enum cause cause;
    struct loss *next;
};

void wounds_note_death(const struct agent *agent);
/* Runs before the Welcome that ends an absence, since a spare may have taken the agent's place. */
void wounds_note_return(const struct agent *agent);
/* Runs when a daemon has started. Its disk may be older than a rebuild, or another state folder. */
void wounds_note_new_daemon(void);
/* Returns the fault for which the value may be unavailable, or CAUSE_NONE. */
enum cause wounds_excuse_outage(uint64_t value);
/* Returns the fault for which the value may be lost, or CAUSE_NONE. */
enum cause wounds_excuse_loss(uint64_t value);
/* Heals wounds, and requires a wound of each value that lacks a shard or is lost. */
void wounds_audit(void);

#endif
