/* The planted bugs, in tables by the kind of rule that they are for. Each table ends with a bug
 * that has no rule. */
#ifndef TESTS_SIMULATION_PLANTED_BUGS_H
#define TESTS_SIMULATION_PLANTED_BUGS_H

#include "tests/simulation/planted/tampering.h"
#include "tests/suite.h"

extern const struct planted_bug bugs_for_agents[], bugs_for_audits[], bugs_for_excuses[],
    bugs_for_ledger[], bugs_for_planning[];

/* Adds the test that each rule catches its bugs. */
void planted_cases_add(Suite *suite);

#endif
