/* A test's side of the keeper, which keeper.h describes.
 *
 *   TSHARD_TEST_KEEPER   the folder of a keeper that is running, through which several programs
 *                        share clusters in turn; by default each program starts its own */
#ifndef TESTS_CLUSTER_SUPPORT_LOAN_H
#define TESTS_CLUSTER_SUPPORT_LOAN_H

#include "tests/cluster/support/fixture.h"
#include "tests/cluster/support/keeper.h"

/* Call before the tests are forked. The program then fails at its exit if the keeper does. */
void loan_find_keeper(void);

/* The cluster has no processes if it is new. Its folder becomes the test's. Of what is in there,
 * only the folder "servers" and an empty "data" outlast the test. */
struct kept_cluster loan_borrow(int agents);
/* Starts the borrowed cluster's next process. */
pid_t loan_start(struct command command);
/* Returns once the process has stopped. */
void loan_freeze(pid_t process);
/* Whether one of its processes has ended. */
bool loan_is_broken(void);
/* Removes what the test wrote, and lets the next test have the cluster. */
void loan_give_back(void);

#endif
