/* Random requests. */
#ifndef TESTS_SIMULATION_WORKLOAD_H
#define TESTS_SIMULATION_WORKLOAD_H

#include "tests/simulation/model/client.h"

/* Stores some tensors, so that the first jobs have something to read. */
void workload_begin(struct client *client);
void workload_submit(struct client *client);
/* Submits one program several times at once, as a training loop does. The jobs share a plan, most
 * read what the one before writes, and some have a bad index. Other clients send a few of them. */
void workload_loop(struct client *client);
/* Asks the daemon to check a program, which takes a planning but makes no job. */
void workload_prepare(struct client *client);

#endif
