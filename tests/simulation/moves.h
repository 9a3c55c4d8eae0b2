/* A seed's random history: random requests under random faults. Each seed has its own mix of
 * faults, at its own rates. */
#ifndef TESTS_SIMULATION_MOVES_H
#define TESTS_SIMULATION_MOVES_H

#include "tests/simulation/checks/tally.h"

enum {
    MOST_KINDS_OF_MOVE = 64
};

/* What some seeds have been through. */
struct moves_tally {
    size_t moves[MOST_KINDS_OF_MOVE];
    struct tally jobs;
};

/* Plays a world from its start to its end, and adds to the tally. Unless `faults` is NULL, the only
 * faults are those whose names it contains, and they come often. */
void moves_play(int seed, const char *faults, struct moves_tally *tally);
void moves_print(const struct moves_tally *tally);

#endif
