/* Random kills and freezes of a test's agents and daemon. */
#ifndef TESTS_CLUSTER_SUPPORT_FAULTS_H
#define TESTS_CLUSTER_SUPPORT_FAULTS_H

#include <stdatomic.h>

#include "tests/cluster/support/cluster.h"

enum {
    FAULT_DECK = 10 /* so many in a row have every kind */
};

struct fault {
    int victim;
    int signal;
    int least_ms; /* before it is mended */
};

/* By rank. A kill is counted before the signal, and a death once the process is gone. */
extern atomic_int kills[MOST_RANKS], deaths[MOST_RANKS];

/* `number` counts up from 0. */
struct fault fault_deal(int number, int agents);
void fault_inflict(struct fault fault);
void fault_mend(struct fault fault);

#endif
