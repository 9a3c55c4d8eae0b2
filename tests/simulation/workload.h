/* Random requests. */
#ifndef TESTS_SIMULATION_WORKLOAD_H
#define TESTS_SIMULATION_WORKLOAD_H

#include "tests/simulation/model/client.h"

/* Stores some tensors, so that the first jobs have something to read. */
void workload_begin(struct client *client);
void workload_submit(struct client *client);

#endif
