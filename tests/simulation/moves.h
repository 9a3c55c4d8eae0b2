/* A seed's random history. */
#ifndef TESTS_SIMULATION_MOVES_H
#define TESTS_SIMULATION_MOVES_H

#include <stddef.h>

enum {
    MOST_KINDS_OF_MOVE = 64
};

/* What some seeds have been through. */
struct tally {
    size_t requests, done, stored;
    size_t moves[MOST_KINDS_OF_MOVE];
};

/* From a world's start to its end. Adds to the tally. */
void moves_play(int seed, struct tally *tally);
void tally_print(const struct tally *tally);

#endif
