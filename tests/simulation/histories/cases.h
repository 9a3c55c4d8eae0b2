/* The fixed histories. Each function adds those of one file to the suite. */
#ifndef TESTS_SIMULATION_HISTORIES_CASES_H
#define TESTS_SIMULATION_HISTORIES_CASES_H

#include "tests/suite.h"

void cases_add(Suite *suite);
void copy_cases_add(Suite *suite);
void donation_cases_add(Suite *suite);
void hung_mount_cases_add(Suite *suite);
void planning_cases_add(Suite *suite);
void restart_cases_add(Suite *suite);
void source_cases_add(Suite *suite);

#endif
