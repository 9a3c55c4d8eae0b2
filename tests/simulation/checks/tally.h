/* Counts what became of the jobs under each kind of fault, so that a check which has been loosened
 * shows as a change in the numbers. */
#ifndef TESTS_SIMULATION_CHECKS_TALLY_H
#define TESTS_SIMULATION_CHECKS_TALLY_H

#include "tests/simulation/checks/cause.h"
#include <stddef.h>

struct tally {
    size_t requests;
    /* The jobs that met each fault. CAUSE_NONE has those that met none. */
    size_t succeeded[CAUSE_COUNT], failed[CAUSE_COUNT];
    size_t excused[CAUSE_COUNT];
    size_t lost_values[CAUSE_COUNT];
    size_t total_succeeded, total_failed;
};

/* Adds the world's requests and values. */
void tally_add(struct tally *tally);
void tally_print(const struct tally *tally);
/* Fails the test unless the tally, which must be of some hundred seeds, shows that jobs meet each
 * fault and that enough of them succeed. Requests that all fail would keep every rule. */
void tally_check_reach(const struct tally *tally);

#endif
