/* Holds the CPU back end to one instruction set, so that a host can test every set that it has. */
#ifndef TESTS_BACKEND_INSTRUCTION_SET_H
#define TESTS_BACKEND_INSTRUCTION_SET_H

/* Applies TSHARD_TEST_INSTRUCTION_SET, if that is set. Call this before the back end is loaded. If
 * the processor lacks the set, this says so and ends the program with ctest's status for a skip. */
void instruction_set_apply(void);
/* A small number that differs between the sets, with which a test draws other cases for each. */
int instruction_set_number(void);

#endif
